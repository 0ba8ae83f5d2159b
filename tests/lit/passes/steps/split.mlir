// RUN: toroid-opt %s --split-input-file --verify-diagnostics -p graph-to-loop,inline-producers,apply-schedule | FileCheck %s

// The last piece is short.
// CHECK-LABEL: @main
// CHECK: loop.nest scheduled (i < 5, piece < 3, point < min(-4*piece + 10, 4))
// CHECK: loop.load %x[i, 4*piece + point]
// CHECK: elem.exp
// CHECK: loop.store {{.*}}[i, 4*piece + point]
func.func @main(%x: !graph.tensor<f32[5, 10]>) -> !graph.tensor<f32[5, 10]> {
  %y = elem.exp %x
  func.return %y : !graph.tensor<f32[5, 10]>
}
schedule.nest "y" {
  schedule.split j by 4 into [piece, point]
}

// -----

// No piece is short.
// CHECK-LABEL: @main
// CHECK: loop.nest scheduled (i < 5, piece < 2, point < 5)
// CHECK: loop.load %x[i, 5*piece + point]
// CHECK: elem.exp
// CHECK: loop.store {{.*}}[i, 5*piece + point]
func.func @main(%x: !graph.tensor<f32[5, 10]>) -> !graph.tensor<f32[5, 10]> {
  %y = elem.exp %x
  func.return %y : !graph.tensor<f32[5, 10]>
}
schedule.nest "y" {
  schedule.split j by 5 into [piece, point]
}

// -----

// Refused: a scan needs its axis whole.
func.func @main(%x: !graph.tensor<f32[5, 10]>) -> !graph.tensor<f32[5, 10]> {
  %y = graph.scan %x kind add dim 1 : f32[5, 10]
  func.return %y : !graph.tensor<f32[5, 10]>
}
schedule.nest "y" {
  // expected-error@+1 {{the loop over j is a scan, argmax or argmin, which needs its one axis whole}}
  schedule.split j by 4 into [piece, point]
}

// -----

// Refused: the name is taken.
func.func @main(%x: !graph.tensor<f32[5, 10]>) -> !graph.tensor<f32[5, 10]> {
  %y = elem.exp %x
  func.return %y : !graph.tensor<f32[5, 10]>
}
schedule.nest "y" {
  // expected-error@+1 {{the name i is taken}}
  schedule.split j by 4 into [i, point]
}

// -----

// Refused: there is no such axis.
func.func @main(%x: !graph.tensor<f32[5, 10]>) -> !graph.tensor<f32[5, 10]> {
  %y = elem.exp %x
  func.return %y : !graph.tensor<f32[5, 10]>
}
schedule.nest "y" {
  // expected-error@+1 {{there is no axis row; the axes are i, j}}
  schedule.split row by 4 into [piece, point]
}
