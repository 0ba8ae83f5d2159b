// RUN: toroid-opt %s --split-input-file --machine avx2 -p merge-products | FileCheck %s

// CHECK-LABEL: @main
// CHECK: %[[BOTH:.*]] = graph.matmul %x, %{{.*}} : f32[1, 32]
// CHECK: %b = graph.slice %[[BOTH]] start [0, 16]
// CHECK-NOT: graph.matmul
func.func @main(%x: !graph.tensor<f32[1, 8]>, %u: !graph.tensor<f32[8, 16]> {toroid.frozen}, %v: !graph.tensor<f32[8, 16]> {toroid.frozen}) -> !graph.tensor<f32[1, 16]> attributes {toroid.frozen} {
  %a = graph.matmul %x, %u : f32[1, 16]
  %b = graph.matmul %x, %v : f32[1, 16]
  %y = elem.mul %a, %b
  func.return %y : !graph.tensor<f32[1, 16]>
}

// -----

// Must not fire: joining the weights would cost more than the product.
// CHECK-LABEL: @main
// CHECK-COUNT-2: graph.matmul
func.func @main(%x: !graph.tensor<f32[1, 8]>, %u: !graph.tensor<f32[8, 16]> {toroid.frozen}, %v: !graph.tensor<f32[8, 16]> {toroid.frozen}) -> !graph.tensor<f32[1, 16]> {
  %a = graph.matmul %x, %u : f32[1, 16]
  %b = graph.matmul %x, %v : f32[1, 16]
  %y = elem.mul %a, %b
  func.return %y : !graph.tensor<f32[1, 16]>
}

// -----

// Must not fire: each fills its tiles, and keeps its epilogue.
// CHECK-LABEL: @main
// CHECK-COUNT-2: graph.matmul
func.func @main(%x: !graph.tensor<f32[64, 8]>, %u: !graph.tensor<f32[8, 16]> {toroid.frozen}, %v: !graph.tensor<f32[8, 16]> {toroid.frozen}) -> !graph.tensor<f32[64, 16]> attributes {toroid.frozen} {
  %a = graph.matmul %x, %u : f32[64, 16]
  %b = graph.matmul %x, %v : f32[64, 16]
  %y = elem.mul %a, %b
  func.return %y : !graph.tensor<f32[64, 16]>
}
