// RUN: toroid-opt %s --split-input-file --machine avx2 -p graph-to-loop,inline-producers,fuse,fuse-products | FileCheck %s

// CHECK-LABEL: @main
// CHECK: loop.local : f32[32, 256]
// CHECK: loop.contract
// CHECK-NOT: loop.nest
// CHECK: reduce [add]
// CHECK-NOT: loop.nest
// CHECK: loop.contract
func.func @main(%q: !graph.tensor<f32[128, 16]>, %k: !graph.tensor<f32[16, 256]>, %v: !graph.tensor<f32[256, 16]>) -> !graph.tensor<f32[128, 16]> {
  %s = graph.matmul %q, %k : f32[128, 256]
  %e = elem.exp %s
  %total = graph.reduce %e kind add dims [1] : f32[128]
  %wide = graph.broadcast %total dims [0] : f32[128, 256]
  %w = elem.div %e, %wide
  %y = graph.matmul %w, %v : f32[128, 16]
  func.return %y : !graph.tensor<f32[128, 16]>
}

// -----

// Must not fire: a column's sum needs every row.
// CHECK-LABEL: @main
// CHECK: loop.contract
// CHECK: loop.nest
// CHECK: loop.contract
func.func @main(%q: !graph.tensor<f32[128, 16]>, %k: !graph.tensor<f32[16, 256]>, %v: !graph.tensor<f32[256, 16]>) -> !graph.tensor<f32[128, 16]> {
  %s = graph.matmul %q, %k : f32[128, 256]
  %e = elem.exp %s
  %total = graph.reduce %e kind add dims [0] : f32[256]
  %wide = graph.broadcast %total dims [1] : f32[128, 256]
  %w = elem.div %e, %wide
  %y = graph.matmul %w, %v : f32[128, 16]
  func.return %y : !graph.tensor<f32[128, 16]>
}
