// RUN: toroid-opt %s --split-input-file --machine znver4 -p graph-to-loop,inline-producers,pack-operands | FileCheck %s

// The weights are read where they lie, and the far smaller input is packed.
// CHECK-LABEL: @main
// CHECK: rows [j] columns [i]
// CHECK-NEXT: loop.load %w
func.func @main(%x: !graph.tensor<bf16[32, 256]>, %w: !graph.tensor<bf16[1024, 256]>) -> !graph.tensor<bf16[32, 1024]> {
  %columns = graph.transpose %w dims [1, 0] : bf16[256, 1024]
  %y = graph.matmul %x, %columns : bf16[32, 1024]
  func.return %y : !graph.tensor<bf16[32, 1024]>
}

// -----

// Must not fire: frozen weights are packed only once.
// CHECK-LABEL: @main
// CHECK: rows [i] columns [j]
func.func @main(%x: !graph.tensor<bf16[32, 256]>, %w: !graph.tensor<bf16[1024, 256]> {toroid.frozen}) -> !graph.tensor<bf16[32, 1024]> attributes {toroid.frozen} {
  %columns = graph.transpose %w dims [1, 0] : bf16[256, 1024]
  %y = graph.matmul %x, %columns : bf16[32, 1024]
  func.return %y : !graph.tensor<bf16[32, 1024]>
}

// -----

// Must not fire: the input is about as large.
// CHECK-LABEL: @main
// CHECK: rows [i] columns [j]
func.func @main(%x: !graph.tensor<bf16[520, 256]>, %w: !graph.tensor<bf16[1024, 256]>) -> !graph.tensor<bf16[520, 1024]> {
  %columns = graph.transpose %w dims [1, 0] : bf16[256, 1024]
  %y = graph.matmul %x, %columns : bf16[520, 1024]
  func.return %y : !graph.tensor<bf16[520, 1024]>
}

// -----

// Wide weights too, if the rows fill their vectors.
// CHECK-LABEL: @main
// CHECK: rows [j] columns [i]
func.func @main(%x: !graph.tensor<f32[32, 256]>, %w: !graph.tensor<f32[1024, 256]>) -> !graph.tensor<f32[32, 1024]> {
  %columns = graph.transpose %w dims [1, 0] : f32[256, 1024]
  %y = graph.matmul %x, %columns : f32[32, 1024]
  func.return %y : !graph.tensor<f32[32, 1024]>
}

// -----

// Must not fire: too many lanes would be idle.
// CHECK-LABEL: @main
// CHECK: rows [i] columns [j]
func.func @main(%x: !graph.tensor<f32[40, 256]>, %w: !graph.tensor<f32[1024, 256]>) -> !graph.tensor<f32[40, 1024]> {
  %columns = graph.transpose %w dims [1, 0] : f32[256, 1024]
  %y = graph.matmul %x, %columns : f32[40, 1024]
  func.return %y : !graph.tensor<f32[40, 1024]>
}
