// RUN: toroid-opt %s --split-input-file --verify-diagnostics -p graph-to-loop,inline-producers,apply-schedule | FileCheck %s

// CHECK-LABEL: @main
// CHECK: loop.nest (i < 2)
// CHECK: loop.for (j < 4)
// CHECK: loop.for (k < 6) reduce [max]
// CHECK: loop.load %x[4*i + j, k]
// CHECK: loop.store {{.*}}[4*i + j]
// CHECK: loop.for (l < 6)
// CHECK: loop.for (p < 4) reduce [add]
// CHECK: loop.load %x[4*i + p, l]
// CHECK: loop.store {{.*}}[l, i]
// CHECK: loop.nest (i < 6)
// CHECK: loop.for (j < 2) reduce [add]
// CHECK: loop.load %{{[0-9]+}}[i, j]
// CHECK: loop.store {{.*}}[i]
func.func @main(%x: !graph.tensor<f32[8, 6]>) -> (!graph.tensor<f32[8]>, !graph.tensor<f32[6]>) {
  %y = graph.reduce %x kind max dims [1] : f32[8]
  %z = graph.reduce %x kind add dims [0] : f32[6]
  func.return %y, %z : !graph.tensor<f32[8]>, !graph.tensor<f32[6]>
}
schedule.nest "y" {
  schedule.compute_with ["z"] rows 4
}

// -----

// Refused: there is no such neighbour.
func.func @main(%x: !graph.tensor<f32[8, 6]>) -> (!graph.tensor<f32[8]>, !graph.tensor<f32[6]>) {
  %y = graph.reduce %x kind max dims [1] : f32[8]
  %z = graph.reduce %x kind add dims [0] : f32[6]
  func.return %y, %z : !graph.tensor<f32[8]>, !graph.tensor<f32[6]>
}
schedule.nest "y" {
  // expected-error@+1 {{no nest named "w" shares a tensor with this one; those that do are z}}
  schedule.compute_with ["w"] rows 4
}

// -----

// What only the columns read is no longer stored, and later steps apply to the new nest.
// CHECK-LABEL: @main
// CHECK: loop.nest scheduled (i < 2 grid) into (%{{[0-9]+}} : f32[6, 2] strides [1, 6])
func.func @main(%x: !graph.tensor<f32[8, 6]>) -> !graph.tensor<f32[6]> {
  %y = graph.scan %x kind add dim 1 : f32[8, 6]
  %z = graph.reduce %y kind max dims [0] : f32[6]
  func.return %z : !graph.tensor<f32[6]>
}
schedule.nest "y" {
  schedule.compute_with ["z"] rows 4
  schedule.parallel [i]
}
