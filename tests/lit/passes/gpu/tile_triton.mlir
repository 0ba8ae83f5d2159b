// RUN: toroid-opt %s --split-input-file -p graph-to-loop,merge-loops,tile-triton | FileCheck %s

// A size that divides needs no mask.
// CHECK-LABEL: kernel.func
// CHECK-NEXT: kernel.load %in0[1024*p + lane0] : f32<1024>
func.func @main(%x: !graph.tensor<f32[1024, 1024]>) -> !graph.tensor<f32[1024, 1024]> {
  %y = elem.exp %x : f32[1024, 1024]
  func.return %y : !graph.tensor<f32[1024, 1024]>
}

// -----

// CHECK-LABEL: kernel.func
// CHECK-NEXT: kernel.load %in0[1024*p + lane0] if (1024*p + lane0 < 1000001)
func.func @main(%x: !graph.tensor<f32[1000001]>) -> !graph.tensor<f32[1000001]> {
  %y = elem.exp %x : f32[1000001]
  func.return %y : !graph.tensor<f32[1000001]>
}

// -----

// A transpose gets a lane for each layout.
// CHECK-LABEL: kernel.func
// CHECK-NEXT: kernel.load {{.*}} : f32<32, 32>
func.func @main(%x: !graph.tensor<f32[1024, 2048]>) -> !graph.tensor<f32[2048, 1024]> {
  %y = graph.transpose %x dims [1, 0] : f32[2048, 1024]
  func.return %y : !graph.tensor<f32[2048, 1024]>
}

// -----

// Persistent.
// CHECK-LABEL: kernel.func
// CHECK-NOT: kernel.for
// CHECK: kernel.reduce
func.func @main(%x: !graph.tensor<f32[4096, 1024]>) -> !graph.tensor<f32[4096]> {
  %y = graph.reduce %x kind add dims [1] : f32[4096]
  func.return %y : !graph.tensor<f32[4096]>
}

// -----

// Looped: across memory, the limit is 64.
// CHECK-LABEL: kernel.func
// CHECK: kernel.for
// CHECK: kernel.reduce
func.func @main(%x: !graph.tensor<f32[128, 65536]>) -> !graph.tensor<f32[65536]> {
  %y = graph.reduce %x kind add dims [0] : f32[65536]
  func.return %y : !graph.tensor<f32[65536]>
}

// -----

// CHECK-LABEL: kernel.func
// CHECK: kernel.dot
func.func @main(%x: !graph.tensor<f32[512, 512]>) -> !graph.tensor<f32[512, 512]> {
  %y = graph.matmul %x, %x : f32[512, 512]
  func.return %y : !graph.tensor<f32[512, 512]>
}

// -----

// CHECK-LABEL: kernel.func
// CHECK: kernel.atomic {{.*}} kind add
// CHECK: kernel.call {{.*}} updates [0, 2]
func.func @main(%x: !graph.tensor<f32[9, 32]>, %u: !graph.tensor<f32[64, 32]>, %i: !graph.tensor<i64[64, 32]>) -> !graph.tensor<f32[9, 32]> {
  %y = graph.scatter %x, %u, %i dims [-1, 1] kind add : f32[9, 32]
  func.return %y : !graph.tensor<f32[9, 32]>
}

// -----

// No GPU has an atomic product, so the updates come in order.
// CHECK-LABEL: kernel.func
// CHECK: kernel.for
// CHECK-NOT: kernel.atomic
// CHECK: elem.mul
func.func @main(%x: !graph.tensor<f32[9, 32]>, %u: !graph.tensor<f32[64, 32]>, %i: !graph.tensor<i64[64, 32]>) -> !graph.tensor<f32[9, 32]> {
  %y = graph.scatter %x, %u, %i dims [-1, 1] kind mul : f32[9, 32]
  func.return %y : !graph.tensor<f32[9, 32]>
}
