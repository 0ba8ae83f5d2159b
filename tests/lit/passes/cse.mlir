// RUN: toroid-opt %s --split-input-file -p cse | FileCheck %s

// CHECK-LABEL: @main
// CHECK-NEXT: %a = elem.exp %x
// CHECK-NEXT: elem.add %a, %a
func.func @main(%x: !graph.tensor<f32[4]>) -> !graph.tensor<f32[4]> {
  %a = elem.exp %x
  %b = elem.exp %x
  %c = elem.add %a, %b
  func.return %c : !graph.tensor<f32[4]>
}

// -----

// Must not fire: two random draws, and the two zeros.
// CHECK-LABEL: @main
// CHECK-COUNT-2: graph.extern
// CHECK-COUNT-2: elem.constant
func.func @main() -> (!graph.tensor<f32[4]>, !graph.tensor<f32[4]>) {
  %a = graph.extern "aten.rand.default([4])" : f32[4]
  %b = graph.extern "aten.rand.default([4])" : f32[4]
  %plus = elem.constant 0.0 : f32[4]
  %minus = elem.constant -0.0 : f32[4]
  func.return %plus, %minus : !graph.tensor<f32[4]>, !graph.tensor<f32[4]>
}
