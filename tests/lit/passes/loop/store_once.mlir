// RUN: toroid-opt %s --split-input-file -p graph-to-loop,inline-producers,fuse,store-once | FileCheck %s

// CHECK-LABEL: @main
// CHECK: %[[kept:[\w]+]] = loop.nest {{.*}} into (%{{\w+}} : f32[4, 2, 4]) {
// CHECK: loop.store
// CHECK-NOT: loop.store
// CHECK: loop.load %[[kept]][
func.func @main(%x: !graph.tensor<f32[4, 6]>, %w: !graph.tensor<f32[6, 8]>) -> (!graph.tensor<f32[4, 2, 4]>, !graph.tensor<f32[8]>) {
  %p = graph.matmul %x, %w : f32[4, 8]
  %r = graph.reshape %p : f32[4, 2, 4]
  %s = graph.reduce %p kind add dims [0] : f32[8]
  func.return %r, %s : !graph.tensor<f32[4, 2, 4]>, !graph.tensor<f32[8]>
}

// -----

// Must not fire: the elements lie in another order.
// CHECK-LABEL: @main
// CHECK: loop.nest {{.*}} into (%{{\w+}} : f32[4, 8], %{{\w+}} : f32[8, 4]) {
func.func @main(%x: !graph.tensor<f32[4, 6]>, %w: !graph.tensor<f32[6, 8]>) -> (!graph.tensor<f32[8, 4]>, !graph.tensor<f32[8]>) {
  %p = graph.matmul %x, %w : f32[4, 8]
  %r = graph.transpose %p dims [1, 0] : f32[8, 4]
  %s = graph.reduce %p kind add dims [0] : f32[8]
  func.return %r, %s : !graph.tensor<f32[8, 4]>, !graph.tensor<f32[8]>
}

// -----

// Must not fire: both are results.
// CHECK-LABEL: @main
// CHECK: loop.nest {{.*}} into (%{{\w+}} : f32[4, 8], %{{\w+}} : f32[32]) {
func.func @main(%x: !graph.tensor<f32[4, 6]>, %w: !graph.tensor<f32[6, 8]>) -> (!graph.tensor<f32[4, 8]>, !graph.tensor<f32[32]>) {
  %p = graph.matmul %x, %w : f32[4, 8]
  %r = graph.reshape %p : f32[32]
  func.return %p, %r : !graph.tensor<f32[4, 8]>, !graph.tensor<f32[32]>
}
