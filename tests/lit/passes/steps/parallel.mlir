// RUN: toroid-opt %s --split-input-file --verify-diagnostics -p graph-to-loop,inline-producers,apply-schedule | FileCheck %s

// CHECK-LABEL: @main
// CHECK: loop.nest scheduled (i < 5 grid, j < 10 grid 4)
// CHECK: loop.load %x[i, j]
// CHECK: elem.exp
// CHECK: loop.store {{.*}}[i, j]
func.func @main(%x: !graph.tensor<f32[5, 10]>) -> !graph.tensor<f32[5, 10]> {
  %y = elem.exp %x
  func.return %y : !graph.tensor<f32[5, 10]>
}
schedule.nest "y" {
  schedule.parallel [i, j] chunk 4
}

// -----

// Refused: it is reduced.
func.func @main(%x: !graph.tensor<f32[5, 10]>) -> !graph.tensor<f32[5]> {
  %y = graph.reduce %x kind add dims [1] : f32[5]
  func.return %y : !graph.tensor<f32[5]>
}
schedule.nest "y" {
  // expected-error@+1 {{j is reduced or scanned; rfactor makes parts that can run in parallel}}
  schedule.parallel [j]
}

// -----

// Refused: it is not outermost.
func.func @main(%x: !graph.tensor<f32[5, 10]>) -> !graph.tensor<f32[5, 10]> {
  %y = elem.exp %x
  func.return %y : !graph.tensor<f32[5, 10]>
}
schedule.nest "y" {
  // expected-error@+1 {{the grid must be the outermost axes, and i lies outside one of its axes}}
  schedule.parallel [j]
}
