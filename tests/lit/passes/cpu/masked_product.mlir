// RUN: toroid-opt %s --split-input-file --machine avx2 -p cpu | FileCheck %s

// A tile above the diagonal is skipped.
// CHECK-LABEL: kernel.func
// CHECK: kernel.if
// CHECK: kernel.dot
func.func @main(%x: !graph.tensor<f32[96, 8]>, %w: !graph.tensor<f32[8, 64]>) -> !graph.tensor<f32[96, 64]> {
  %p = graph.matmul %x, %w : f32[96, 64]
  %row = graph.iota dim 0 : i64[96, 64]
  %column = graph.iota dim 1 : i64[96, 64]
  %keep = elem.le %column, %row
  %other = elem.constant 0.0 : f32[96, 64]
  %y = elem.select %keep, %p, %other
  func.return %y : !graph.tensor<f32[96, 64]>
}

// -----

// Must not fire: both sides use the product.
// CHECK-LABEL: kernel.func
// CHECK-NOT: kernel.if
// CHECK: kernel.dot
func.func @main(%x: !graph.tensor<f32[96, 8]>, %w: !graph.tensor<f32[8, 64]>) -> !graph.tensor<f32[96, 64]> {
  %p = graph.matmul %x, %w : f32[96, 64]
  %row = graph.iota dim 0 : i64[96, 64]
  %column = graph.iota dim 1 : i64[96, 64]
  %keep = elem.le %column, %row
  %other = elem.neg %p
  %y = elem.select %keep, %p, %other
  func.return %y : !graph.tensor<f32[96, 64]>
}
