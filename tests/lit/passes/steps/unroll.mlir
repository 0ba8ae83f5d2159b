// RUN: toroid-opt %s --split-input-file --verify-diagnostics -p graph-to-loop,inline-producers,apply-schedule | FileCheck %s

// CHECK-LABEL: @main
// CHECK: loop.nest scheduled (i < 5)
// CHECK: loop.for (j < 10 unrolled) reduce [add]
// CHECK: loop.load %x[i, j]
// CHECK: loop.store {{.*}}[i]
func.func @main(%x: !graph.tensor<f32[5, 10]>) -> !graph.tensor<f32[5]> {
  %y = graph.reduce %x kind add dims [1] : f32[5]
  func.return %y : !graph.tensor<f32[5]>
}
schedule.nest "y" {
  schedule.unroll [j]
}

// -----

// Refused: the extent is symbolic.
func.func @main(%x: !graph.tensor<f32[5, n]>) -> !graph.tensor<f32[5, n]> {
  %y = elem.exp %x
  func.return %y : !graph.tensor<f32[5, n]>
}
schedule.nest "y" {
  // expected-error@+1 {{j can't be unrolled, since its extent is n and not a number}}
  schedule.unroll [j]
}

// -----

// Refused: it is on the grid.
func.func @main(%x: !graph.tensor<f32[5, 10]>) -> !graph.tensor<f32[5, 10]> {
  %y = elem.exp %x
  func.return %y : !graph.tensor<f32[5, 10]>
}
schedule.nest "y" {
  schedule.parallel [i]
  // expected-error@+1 {{i is on the grid}}
  schedule.unroll [i]
}
