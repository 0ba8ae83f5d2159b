// RUN: toroid-opt %s --split-input-file --verify-diagnostics -p graph-to-loop,inline-producers,apply-schedule | FileCheck %s

// CHECK-LABEL: @main
// CHECK: loop.nest scheduled (panel < 2)
// CHECK: loop.local : f32[5, 12]
// CHECK: loop.for (packed_column < 5, packed_k < 12)
// CHECK: loop.load %b[packed_k, 5*panel + packed_column]
// CHECK: loop.store {{.*}}[packed_column, packed_k]
// CHECK: loop.for (i < 5, column < 5)
// CHECK: loop.contract (k < 12) rows [i] columns [column]
// CHECK: loop.load %a[i, k]
// CHECK: loop.load %{{[0-9]+}}[column, k]
// CHECK: loop.store {{.*}}[i, 5*panel + column]
func.func @main(%a: !graph.tensor<f32[5, 12]>, %b: !graph.tensor<f32[12, 10]>) -> !graph.tensor<f32[5, 10]> {
  %y = graph.matmul %a, %b : f32[5, 10]
  func.return %y : !graph.tensor<f32[5, 10]>
}
schedule.nest "y" {
  schedule.split j by 5 into [panel, column]
  schedule.reorder [panel, i]
  schedule.stage rhs at panel layout [column, k] as packed
}

// -----

// Refused: the layout lacks an axis that the operand depends on.
func.func @main(%a: !graph.tensor<f32[5, 12]>, %b: !graph.tensor<f32[12, 10]>) -> !graph.tensor<f32[5, 10]> {
  %y = graph.matmul %a, %b : f32[5, 10]
  func.return %y : !graph.tensor<f32[5, 10]>
}
schedule.nest "y" {
  // expected-error@+1 {{the layout must have [j, k], and no axis but those inside i}}
  schedule.stage in1 at i layout [j] as packed
}
