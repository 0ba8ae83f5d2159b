// RUN: toroid-opt %s --split-input-file --verify-diagnostics -p graph-to-loop,inline-producers,apply-schedule | FileCheck %s

// CHECK-LABEL: @main
// CHECK: loop.nest scheduled (band < 2)
// CHECK: loop.local : f32[3, 10]
// CHECK: loop.for (k < 12 serial, row < 3, j < 10)
// CHECK: loop.contract (sums_one < 1) rows [] columns []
// CHECK: loop.load %a[3*band + min(-3*band + 4, row), k]
// CHECK: loop.load %b[k, j]
// CHECK: loop.if (k >= 1)
// CHECK: loop.load %{{[0-9]+}}[row, j]
// CHECK: loop.store {{.*}}[row, j]
// CHECK: loop.for (sums_row < min(-3*band + 5, 3), sums_j < 10)
// CHECK: loop.load %{{[0-9]+}}[sums_row, sums_j]
// CHECK: loop.store {{.*}}[3*band + sums_row, sums_j]
func.func @main(%a: !graph.tensor<f32[5, 12]>, %b: !graph.tensor<f32[12, 10]>) -> !graph.tensor<f32[5, 10]> {
  %y = graph.matmul %a, %b : f32[5, 10]
  func.return %y : !graph.tensor<f32[5, 10]>
}
schedule.nest "y" {
  schedule.split i by 3 into [band, row]
  schedule.accumulate k outside row as sums
  schedule.pad row
}

// -----

// With zeros.
// CHECK-LABEL: @main
// CHECK: loop.nest scheduled (i < 5, panel < 3)
// CHECK: loop.local : f32[4]
// CHECK: loop.for (k < 12 serial, column < 4)
// CHECK: loop.contract (sums_one < 1) rows [] columns []
// CHECK: loop.load %a[i, k]
// CHECK: loop.if (4*panel + column < 10)
// CHECK: loop.load %b[k, 4*panel + column]
// CHECK: loop.if (k >= 1)
// CHECK: loop.load %{{[0-9]+}}[column]
// CHECK: loop.store {{.*}}[column]
// CHECK: loop.for (sums_column < min(-4*panel + 10, 4))
// CHECK: loop.load %{{[0-9]+}}[sums_column]
// CHECK: loop.store {{.*}}[i, 4*panel + sums_column]
func.func @main(%a: !graph.tensor<f32[5, 12]>, %b: !graph.tensor<f32[12, 10]>) -> !graph.tensor<f32[5, 10]> {
  %y = graph.matmul %a, %b : f32[5, 10]
  func.return %y : !graph.tensor<f32[5, 10]>
}
schedule.nest "y" {
  schedule.split j by 4 into [panel, column]
  schedule.accumulate k outside column as sums
  schedule.pad column with zero
}

// -----

// Refused: the extra points would store to the result.
func.func @main(%x: !graph.tensor<f32[5, 10]>) -> !graph.tensor<f32[5, 10]> {
  %y = elem.exp %x
  func.return %y : !graph.tensor<f32[5, 10]>
}
schedule.nest "y" {
  schedule.split j by 4 into [piece, point]
  // expected-error@+1 {{the extra points of point would have nowhere to store; accumulate or stage first}}
  schedule.pad point
}
