// RUN: toroid-opt %s --split-input-file --verify-diagnostics -p graph-to-loop,inline-producers,apply-schedule | FileCheck %s

// CHECK-LABEL: @main
// CHECK: loop.nest scheduled (i < 5 lanes 5 dim 1, j < 10 lanes 4)
// CHECK: loop.load %x[i, j]
// CHECK: elem.exp
// CHECK: loop.store {{.*}}[i, j]
func.func @main(%x: !graph.tensor<f32[5, 10]>) -> !graph.tensor<f32[5, 10]> {
  %y = elem.exp %x
  func.return %y : !graph.tensor<f32[5, 10]>
}
schedule.nest "y" {
  schedule.vectorize j lanes 4
  schedule.vectorize i dim 1
}

// -----

// Refused: the dimension is taken.
func.func @main(%x: !graph.tensor<f32[5, 10]>) -> !graph.tensor<f32[5, 10]> {
  %y = elem.exp %x
  func.return %y : !graph.tensor<f32[5, 10]>
}
schedule.nest "y" {
  schedule.vectorize j lanes 4
  // expected-error@+1 {{i and j can't both lie along dimension 0 of a tile}}
  schedule.vectorize i lanes 4
}

// -----

// Refused: the extent is symbolic.
func.func @main(%x: !graph.tensor<f32[5, n]>) -> !graph.tensor<f32[5, n]> {
  %y = elem.exp %x
  func.return %y : !graph.tensor<f32[5, n]>
}
schedule.nest "y" {
  // expected-error@+1 {{the extent of j is n, so say how many lanes to take}}
  schedule.vectorize j
}

// -----

// Refused: two lanes could update one element.
func.func @main(%x: !graph.tensor<f32[5, 4]>, %new: !graph.tensor<f32[6, 4]>, %ids: !graph.tensor<i64[6, 4]>) -> !graph.tensor<f32[5, 4]> {
  %y = graph.scatter %x, %new, %ids dims [-1, 1] kind set : f32[5, 4]
  func.return %y : !graph.tensor<f32[5, 4]>
}
schedule.nest "y" {
  // expected-error@+1 {{j is serial already}}
  schedule.vectorize j lanes 2
}
