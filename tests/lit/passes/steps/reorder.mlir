// RUN: toroid-opt %s --split-input-file --verify-diagnostics -p graph-to-loop,inline-producers,apply-schedule | FileCheck %s

// CHECK-LABEL: @main
// CHECK: loop.nest scheduled (j < 10, i < 5)
// CHECK: loop.load %x[i, j]
// CHECK: elem.exp
// CHECK: loop.store {{.*}}[i, j]
func.func @main(%x: !graph.tensor<f32[5, 10]>) -> !graph.tensor<f32[5, 10]> {
  %y = elem.exp %x
  func.return %y : !graph.tensor<f32[5, 10]>
}
schedule.nest "y" {
  schedule.reorder [j, i]
}

// -----

// Refused: one of them is reduced.
func.func @main(%x: !graph.tensor<f32[5, 10]>) -> !graph.tensor<f32[5]> {
  %y = graph.reduce %x kind add dims [1] : f32[5]
  func.return %y : !graph.tensor<f32[5]>
}
schedule.nest "y" {
  // expected-error@+1 {{i and j are not axes of one loop; accumulate moves an axis out of a reduction}}
  schedule.reorder [j, i]
}

// -----

// Refused: an extent depends on the other axis.
func.func @main(%x: !graph.tensor<f32[5, 10]>) -> !graph.tensor<f32[5, 10]> {
  %y = elem.exp %x
  func.return %y : !graph.tensor<f32[5, 10]>
}
schedule.nest "y" {
  schedule.split j by 4 into [piece, point]
  // expected-error@+1 {{the extent of point depends on piece, which must stay outside it}}
  schedule.reorder [point, piece]
}

// -----

// Refused: the updates of a scatter keep their order.
func.func @main(%x: !graph.tensor<f32[5, 4]>, %new: !graph.tensor<f32[6, 4]>, %ids: !graph.tensor<i64[6, 4]>) -> !graph.tensor<f32[5, 4]> {
  %y = graph.scatter %x, %new, %ids dims [-1, 1] kind set : f32[5, 4]
  func.return %y : !graph.tensor<f32[5, 4]>
}
schedule.nest "y" {
  schedule.split j by 2 into [piece, point]
  // expected-error@+1 {{piece, point are serial, and must stay in that order}}
  schedule.reorder [point, piece]
}
