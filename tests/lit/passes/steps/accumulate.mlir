// RUN: toroid-opt %s --split-input-file --verify-diagnostics -p graph-to-loop,inline-producers,apply-schedule | FileCheck %s

// CHECK-LABEL: @main
// CHECK: loop.nest scheduled ()
// CHECK: loop.local : f32[5]
// CHECK: loop.for (slice < 2 serial, i < 5)
// CHECK: loop.for (term < 5) reduce [add]
// CHECK: loop.load %x[i, 5*slice + term]
// CHECK: loop.if (slice >= 1)
// CHECK: loop.load %{{[0-9]+}}[i]
// CHECK: loop.store {{.*}}[i]
// CHECK: loop.for (sums_i < 5)
// CHECK: loop.load %{{[0-9]+}}[sums_i]
// CHECK: loop.store {{.*}}[sums_i]
func.func @main(%x: !graph.tensor<f32[5, 10]>) -> !graph.tensor<f32[5]> {
  %y = graph.reduce %x kind add dims [1] : f32[5]
  func.return %y : !graph.tensor<f32[5]>
}
schedule.nest "y" {
  schedule.split j by 5 into [slice, term]
  schedule.accumulate slice outside i as sums
}

// -----

// The rest of the body runs in the last slice.
// CHECK-LABEL: @main
// CHECK: loop.nest scheduled ()
// CHECK: loop.local : f32[5, 10]
// CHECK: loop.for (slice < 3 serial, i < 5)
// CHECK: loop.for (j < 10)
// CHECK: loop.contract (term < 4) rows [] columns []
// CHECK: loop.load %a[i, 4*slice + term]
// CHECK: loop.load %b[4*slice + term, j]
// CHECK: loop.if (slice >= 1)
// CHECK: loop.load %{{[0-9]+}}[i, j]
// CHECK: loop.store {{.*}}[i, j]
// CHECK: loop.if (slice >= 2)
// CHECK: loop.for (sums_j < 10)
// CHECK: loop.load %{{[0-9]+}}[i, sums_j]
// CHECK: loop.store {{.*}}[i, sums_j]
func.func @main(%a: !graph.tensor<f32[5, 12]>, %b: !graph.tensor<f32[12, 10]>) -> !graph.tensor<f32[5, 10]> {
  %y = graph.matmul %a, %b : f32[5, 10]
  func.return %y : !graph.tensor<f32[5, 10]>
}
schedule.nest "y" {
  schedule.split k by 4 into [slice, term]
  schedule.accumulate slice outside i finish i as sums
}

// -----

// Refused: it is not reduced.
func.func @main(%a: !graph.tensor<f32[5, 12]>, %b: !graph.tensor<f32[12, 10]>) -> !graph.tensor<f32[5, 10]> {
  %y = graph.matmul %a, %b : f32[5, 10]
  func.return %y : !graph.tensor<f32[5, 10]>
}
schedule.nest "y" {
  // expected-error@+1 {{j is not an axis of a reduction}}
  schedule.accumulate j outside i as sums
}
