// RUN: toroid-opt %s --split-input-file --verify-diagnostics -p graph-to-loop,inline-producers,apply-schedule | FileCheck %s

// CHECK-LABEL: @main
// CHECK: loop.nest scheduled (cell < 50)
// CHECK: loop.load %x[cell floordiv 10, cell mod 10]
// CHECK: elem.exp
// CHECK: loop.store {{.*}}[cell floordiv 10, cell mod 10]
func.func @main(%x: !graph.tensor<f32[5, 10]>) -> !graph.tensor<f32[5, 10]> {
  %y = elem.exp %x
  func.return %y : !graph.tensor<f32[5, 10]>
}
schedule.nest "y" {
  schedule.merge [i, j] into cell
}

// -----

// Refused: they are in the other order.
func.func @main(%x: !graph.tensor<f32[5, 10]>) -> !graph.tensor<f32[5, 10]> {
  %y = elem.exp %x
  func.return %y : !graph.tensor<f32[5, 10]>
}
schedule.nest "y" {
  // expected-error@+1 {{they must be neighbours, outermost first, and the loop has i, j}}
  schedule.merge [j, i] into cell
}

// -----

// Refused: the inner extent varies.
func.func @main(%x: !graph.tensor<f32[5, 10]>) -> !graph.tensor<f32[5, 10]> {
  %y = elem.exp %x
  func.return %y : !graph.tensor<f32[5, 10]>
}
schedule.nest "y" {
  schedule.split j by 4 into [piece, point]
  // expected-error@+1 {{the extent of point varies}}
  schedule.merge [piece, point] into cell
}
