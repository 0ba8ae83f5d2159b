// RUN: toroid-opt %s --split-input-file --verify-diagnostics -p graph-to-loop,inline-producers,apply-schedule | FileCheck %s

// CHECK-LABEL: @main
// CHECK: loop.nest scheduled (i < 5, piece < 2, point < 5)
// CHECK: loop.prefetch %x at [i + 1, 5*piece] elements 5 each piece if (piece < 2)
// CHECK: loop.load %x[i, 5*piece + point]
// CHECK: elem.exp
// CHECK: loop.store {{.*}}[i, 5*piece + point]
func.func @main(%x: !graph.tensor<f32[5, 10]>) -> !graph.tensor<f32[5, 10]> {
  %y = elem.exp %x
  func.return %y : !graph.tensor<f32[5, 10]>
}
schedule.nest "y" {
  schedule.split j by 5 into [piece, point]
  schedule.prefetch in0 at piece ahead i elements 5
}

// -----

// Refused: there is no such tensor.
func.func @main(%x: !graph.tensor<f32[5, 10]>) -> !graph.tensor<f32[5, 10]> {
  %y = elem.exp %x
  func.return %y : !graph.tensor<f32[5, 10]>
}
schedule.nest "y" {
  // expected-error@+1 {{there is no tensor in1; the tensors are in0, out0}}
  schedule.prefetch in1 at i elements 16
}

// -----

// Refused: it looks ahead along an inner axis.
func.func @main(%x: !graph.tensor<f32[5, 10]>) -> !graph.tensor<f32[5, 10]> {
  %y = elem.exp %x
  func.return %y : !graph.tensor<f32[5, 10]>
}
schedule.nest "y" {
  // expected-error@+1 {{j does not lie outside i}}
  schedule.prefetch in0 at i ahead j elements 16
}

// -----

// All the lanes of an outer axis are asked for, some points ahead.
// CHECK-LABEL: @main
// CHECK: loop.prefetch %x at [j + 3, 0] elements 16 each j
func.func @main(%x: !graph.tensor<f32[n, 16]>) -> !graph.tensor<f32[16]> {
  %y = graph.reduce %x kind add dims [0] : f32[16]
  func.return %y : !graph.tensor<f32[16]>
}
schedule.nest "y" {
  schedule.vectorize i
  schedule.prefetch in0 at j ahead j elements 16 distance 3
}

// -----

// Refused: a distance along no axis.
func.func @main(%x: !graph.tensor<f32[5, 10]>) -> !graph.tensor<f32[5, 10]> {
  %y = elem.exp %x
  func.return %y : !graph.tensor<f32[5, 10]>
}
schedule.nest "y" {
  // expected-error@+1 {{a distance is along the axis that 'ahead' names}}
  schedule.prefetch in0 at i elements 16 distance 2
}
