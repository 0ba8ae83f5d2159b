// RUN: toroid-opt %s --split-input-file --verify-diagnostics -p graph-to-loop,inline-producers,apply-schedule | FileCheck %s

// CHECK-LABEL: @main
// CHECK: loop.nest scheduled (i < 5 lanes 5 dim 1, j < 10 lanes 10)
// CHECK: loop.contract (k < 12) rows [i] columns [j] dot 4
// CHECK: loop.load %a[i, k]
// CHECK: loop.load %b[k, j]
// CHECK: loop.store {{.*}}[i, j]
func.func @main(%a: !graph.tensor<f32[5, 12]>, %b: !graph.tensor<f32[12, 10]>) -> !graph.tensor<f32[5, 10]> {
  %y = graph.matmul %a, %b : f32[5, 10]
  func.return %y : !graph.tensor<f32[5, 10]>
}
schedule.nest "y" {
  schedule.vectorize i dim 1
  schedule.vectorize j
  schedule.use dot for k depth 4
}

// -----

// Refused: it is no contraction.
func.func @main(%x: !graph.tensor<f32[5, 10]>) -> !graph.tensor<f32[5]> {
  %y = graph.reduce %x kind add dims [1] : f32[5]
  func.return %y : !graph.tensor<f32[5]>
}
schedule.nest "y" {
  // expected-error@+1 {{j is not an axis of a contraction}}
  schedule.use dot for j
}

// -----

// Refused: there is no such instruction.
func.func @main(%a: !graph.tensor<f32[5, 12]>, %b: !graph.tensor<f32[12, 10]>) -> !graph.tensor<f32[5, 10]> {
  %y = graph.matmul %a, %b : f32[5, 10]
  func.return %y : !graph.tensor<f32[5, 10]>
}
schedule.nest "y" {
  // expected-error@+1 {{this machine has no instruction cross; choose from dot}}
  schedule.use cross for k
}

// -----

// Refused: the lanes are taken.
func.func @main(%a: !graph.tensor<f32[5, 12]>, %b: !graph.tensor<f32[12, 10]>) -> !graph.tensor<f32[5, 10]> {
  %y = graph.matmul %a, %b : f32[5, 10]
  func.return %y : !graph.tensor<f32[5, 10]>
}
schedule.nest "y" {
  schedule.vectorize k lanes 4
  // expected-error@+1 {{a dot needs the lanes for itself: its rows along dimension 1}}
  schedule.use dot for k
}
