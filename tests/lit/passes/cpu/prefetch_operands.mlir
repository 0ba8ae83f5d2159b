// RUN: toroid-opt %s --split-input-file --machine znver4 -p graph-to-loop,inline-producers,pack-operands,tile-cpu -t schedule | FileCheck %s

// A tall left operand is asked for a band ahead.
// CHECK: schedule.use dot
// CHECK-NOT: schedule.prefetch in1
// CHECK: schedule.prefetch in0 at piece ahead band elements 16
func.func @main(%x: !graph.tensor<f32[4096, 512]>, %w: !graph.tensor<f32[512, 64]>) -> !graph.tensor<f32[4096, 64]> {
  %y = graph.matmul %x, %w : f32[4096, 64]
  func.return %y : !graph.tensor<f32[4096, 64]>
}

// -----

// Otherwise the right one is, even where it is interleaved for an instruction.
// CHECK: schedule.use vdpbf16ps512
// CHECK: schedule.prefetch in1 at piece ahead slice elements 128
// CHECK-NOT: schedule.prefetch in0
func.func @main(%x: !graph.tensor<bf16[512, 4096]>, %w: !graph.tensor<bf16[4096, 512]>) -> !graph.tensor<bf16[512, 512]> {
  %y = graph.matmul %x, %w : bf16[512, 512]
  func.return %y : !graph.tensor<bf16[512, 512]>
}

// -----

// Narrow weights that two bands read in place are asked for a column ahead.
// CHECK: schedule.factor
// CHECK: schedule.prefetch in1 at piece ahead column elements 32
func.func @main(%x: !graph.tensor<bf16[8, 512]>, %w: !graph.tensor<bf16[1024, 512]>) -> !graph.tensor<bf16[8, 1024]> {
  %columns = graph.transpose %w dims [1, 0] : bf16[512, 1024]
  %y = graph.matmul %x, %columns : bf16[8, 1024]
  func.return %y : !graph.tensor<bf16[8, 1024]>
}

// -----

// Must not fire: one band keeps memory busy.
// CHECK: schedule.factor
// CHECK-NOT: schedule.prefetch
func.func @main(%x: !graph.tensor<bf16[3, 512]>, %w: !graph.tensor<bf16[1024, 512]>) -> !graph.tensor<bf16[3, 1024]> {
  %columns = graph.transpose %w dims [1, 0] : bf16[512, 1024]
  %y = graph.matmul %x, %columns : bf16[3, 1024]
  func.return %y : !graph.tensor<bf16[3, 1024]>
}
