// RUN: toroid-opt %s --split-input-file --machine avx2 -p dce,call-libraries | FileCheck %s

// CHECK-LABEL: @main
// CHECK-NEXT: %y = graph.extern %x, %w "aten.mm.default(operands[0], torch.as_strided(operands[1], [4, 6], [1, 4]))"
func.func @main(%x: !graph.tensor<f32[8, 4]>, %w: !graph.tensor<f32[6, 4]>) -> !graph.tensor<f32[8, 6]> attributes {toroid.device = "cuda:0"} {
  %t = graph.transpose %w dims [1, 0] : f32[4, 6]
  %y = graph.matmul %x, %t : f32[8, 6]
  %z = elem.exp %y
  func.return %y : !graph.tensor<f32[8, 6]>
}

// -----

// Must not fire: there is an epilogue to fuse.
// CHECK-LABEL: @main
// CHECK-NOT: graph.extern
func.func @main(%x: !graph.tensor<f32[8, 4]>, %w: !graph.tensor<f32[6, 4]>) -> !graph.tensor<f32[8, 6]> attributes {toroid.device = "cuda:0"} {
  %t = graph.transpose %w dims [1, 0] : f32[4, 6]
  %y = graph.matmul %x, %t : f32[8, 6]
  %z = elem.exp %y
  func.return %z : !graph.tensor<f32[8, 6]>
}

// -----

// Must not fire on a CPU.
func.func @main(%x: !graph.tensor<f32[8, 4]>, %w: !graph.tensor<f32[6, 4]>) -> !graph.tensor<f32[8, 6]> {
  %t = graph.transpose %w dims [1, 0] : f32[4, 6]
  %y = graph.matmul %x, %t : f32[8, 6]
  %z = elem.exp %y
  func.return %y : !graph.tensor<f32[8, 6]>
}
