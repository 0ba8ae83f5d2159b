// RUN: toroid-opt %s --split-input-file -p graph-to-loop,inline-producers,merge-loops | FileCheck %s

// CHECK-LABEL: @main
// CHECK: loop.nest (i < 3*n)
// CHECK-NEXT: loop.load %x[i floordiv 3, i mod 3]
func.func @main(%x: !graph.tensor<f32[n, 3]>) -> !graph.tensor<f32[n, 3]> {
  %y = elem.exp %x
  func.return %y : !graph.tensor<f32[n, 3]>
}

// -----

// The last axis must stay apart: the bias repeats along the others.
// CHECK-LABEL: @main
// CHECK: loop.nest (i < 20, j < 3)
func.func @main(%x: !graph.tensor<f32[4, 5, 3]>, %bias: !graph.tensor<f32[3]>) -> !graph.tensor<f32[4, 5, 3]> {
  %wide = graph.broadcast %bias dims [2] : f32[4, 5, 3]
  %y = elem.add %x, %wide
  func.return %y : !graph.tensor<f32[4, 5, 3]>
}

// -----

// Must not fire: an empty block keeps the axes for the tiler's steps.
// CHECK-LABEL: @main
// CHECK: loop.nest (i < n, j < 3)
func.func @main(%x: !graph.tensor<f32[n, 3]>) -> !graph.tensor<f32[n, 3]> {
  %y = elem.exp %x
  func.return %y : !graph.tensor<f32[n, 3]>
}
schedule.nest "y" in "merge-loops" {
}

// -----

// Short rows merge across a condition on the outer axis.
// CHECK-LABEL: @main
// CHECK: loop.nest (i < 120)
// CHECK-NEXT: loop.if (i < 60)
func.func @main(%x: !graph.tensor<f32[10, 3, 2]>) -> !graph.tensor<f32[20, 3, 2]> {
  %y = graph.concat %x, %x dim 0 : f32[20, 3, 2]
  func.return %y : !graph.tensor<f32[20, 3, 2]>
}

// -----

// Must not fire: long rows keep their branch.
// CHECK-LABEL: @main
// CHECK: loop.nest (i < 20, j < 64)
func.func @main(%x: !graph.tensor<f32[10, 64]>) -> !graph.tensor<f32[20, 64]> {
  %y = graph.concat %x, %x dim 0 : f32[20, 64]
  func.return %y : !graph.tensor<f32[20, 64]>
}
