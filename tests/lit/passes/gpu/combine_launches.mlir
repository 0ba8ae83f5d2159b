// RUN: toroid-opt %s --split-input-file --machine avx2 -p graph-to-loop,tile-triton,combine-launches | FileCheck %s

// CHECK-LABEL: kernel.func @combined_
// CHECK-SAME: grid (p < 5)
// CHECK: kernel.if (p < 2)
// CHECK: elem.exp
// CHECK: kernel.if (p < 3)
// CHECK: elem.tanh
// CHECK: kernel.load %in2[256*p + lane0 - 768]
// CHECK-LABEL: @main
// CHECK-NEXT: kernel.call @combined_exp_tanh_0(%a, %b, %c) in_place [0, 0, 1, 1, 2, 2]
// CHECK-NEXT: func.return
func.func @main(%a: !graph.tensor<f32[512]>, %b: !graph.tensor<f32[7]>, %c: !graph.tensor<f32[512]>) -> (!graph.tensor<f32[512]>, !graph.tensor<f32[7]>, !graph.tensor<f32[512]>) {
  %x = elem.exp %a
  %y = elem.tanh %b
  %z = elem.exp %c
  func.return %x, %y, %z : !graph.tensor<f32[512]>, !graph.tensor<f32[7]>, !graph.tensor<f32[512]>
}

// -----

// Must not fire: each needs the one before.
// CHECK-LABEL: @main
// CHECK-COUNT-3: kernel.call
func.func @main(%a: !graph.tensor<f32[512]>) -> !graph.tensor<f32[512]> {
  %x = elem.exp %a
  %y = elem.tanh %x
  %z = elem.exp %y
  func.return %z : !graph.tensor<f32[512]>
}

// -----

// Products with the same warps and stages share a launch. Must not fire for the map beside them.
// CHECK-LABEL: kernel.func @combined_
// CHECK-COUNT-2: kernel.dot
// CHECK-LABEL: @main
// CHECK-NEXT: kernel.call @combined_matmul_0(%x, %u, %x, %v)
// CHECK-NEXT: kernel.call @exp
func.func @main(%x: !graph.tensor<f32[32, 64]>, %u: !graph.tensor<f32[64, 32]>, %v: !graph.tensor<f32[64, 32]>) -> (!graph.tensor<f32[32, 32]>, !graph.tensor<f32[32, 32]>, !graph.tensor<f32[32, 64]>) {
  %a = graph.matmul %x, %u : f32[32, 32]
  %b = graph.matmul %x, %v : f32[32, 32]
  %c = elem.exp %x
  func.return %a, %b, %c : !graph.tensor<f32[32, 32]>, !graph.tensor<f32[32, 32]>, !graph.tensor<f32[32, 64]>
}
