// RUN: toroid-opt %s --split-input-file -p graph-to-loop,tile-triton | FileCheck %s

// The partial sums are one tile, so the loop carries them.
// CHECK-LABEL: kernel.func
// CHECK: kernel.for {{.*}} = 0 to 3 carry
// CHECK-NOT: kernel.barrier
// CHECK-COUNT-1: kernel.store
// CHECK-NOT: kernel.store
// CHECK-LABEL: @main
func.func @main(%x: !graph.tensor<f32[6, 12]>) -> !graph.tensor<f32[6]> {
  %y = graph.reduce %x kind add dims [1] : f32[6]
  func.return %y : !graph.tensor<f32[6]>
}
schedule.nest "y" {
  schedule.split j by 4 into [slice, term]
  schedule.accumulate slice outside i as sums
  schedule.vectorize i
  schedule.vectorize sums_i
}

// -----

// Must not fire: they are two tiles.
// CHECK-LABEL: kernel.func
// CHECK: kernel.barrier
// CHECK-COUNT-2: kernel.store
func.func @main(%x: !graph.tensor<f32[6, 12]>) -> !graph.tensor<f32[6]> {
  %y = graph.reduce %x kind add dims [1] : f32[6]
  func.return %y : !graph.tensor<f32[6]>
}
schedule.nest "y" {
  schedule.split j by 4 into [slice, term]
  schedule.accumulate slice outside i as sums
  schedule.vectorize i lanes 4
  schedule.vectorize sums_i lanes 4
}
