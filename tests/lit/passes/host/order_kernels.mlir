// RUN: toroid-opt %s --split-input-file --machine avx2 -p order-kernels | FileCheck %s

// CHECK-LABEL: @main
// CHECK-NEXT: %a =
// CHECK-NEXT: %s =
// CHECK-NEXT: %b =
func.func @main(%x: !graph.tensor<f32[64]>, %y: !graph.tensor<f32[64]>) -> (!graph.tensor<f32[]>, !graph.tensor<f32[]>) {
  %a = elem.exp %x
  %b = elem.exp %y
  %s = graph.reduce %a kind add dims [0] : f32[]
  %t = graph.reduce %b kind add dims [0] : f32[]
  func.return %s, %t : !graph.tensor<f32[]>, !graph.tensor<f32[]>
}

// -----

// Ops with effects keep their order.
// CHECK-LABEL: @main
// CHECK-NEXT: %a =
// CHECK-NEXT: %s =
// CHECK-NEXT: %b =
func.func @main(%x: !graph.tensor<f32[64]>, %y: !graph.tensor<f32[64]>) -> (!graph.tensor<f32[]>, !graph.tensor<f32[]>) {
  %a = graph.extern %x "aten.rand_like.default(operands[0])" : f32[64]
  %b = graph.extern %y "aten.rand_like.default(operands[0])" : f32[64]
  %s = graph.reduce %a kind add dims [0] : f32[]
  %t = graph.reduce %b kind add dims [0] : f32[]
  func.return %s, %t : !graph.tensor<f32[]>, !graph.tensor<f32[]>
}

// -----

// Must not fire: no order has a lower peak.
// CHECK-LABEL: @main
// CHECK-NEXT: %a =
// CHECK-NEXT: %b =
// CHECK-NEXT: %s =
func.func @main(%x: !graph.tensor<f32[64]>, %y: !graph.tensor<f32[64]>) -> (!graph.tensor<f32[]>, !graph.tensor<f32[]>) {
  %a = elem.exp %x
  %b = elem.exp %a
  %s = graph.reduce %a kind add dims [0] : f32[]
  %t = graph.reduce %b kind add dims [0] : f32[]
  func.return %s, %t : !graph.tensor<f32[]>, !graph.tensor<f32[]>
}
