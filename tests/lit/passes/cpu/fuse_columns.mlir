// RUN: toroid-opt %s --split-input-file --machine avx2 -p graph-to-loop,inline-producers,fuse,fuse-columns | FileCheck %s

// The columns of a strip are summed while its rows are in cache, and a second nest adds the strips up.
// CHECK-LABEL: @main
// CHECK-NEXT: %{{.*}}, %[[PARTS:.*]] = loop.nest (i < 16)
// CHECK: loop.load %g[64*i + {{.*}}
// CHECK: loop.for ({{.*}} < 64) reduce [add]
// CHECK: loop.nest (i < 512)
// CHECK-NEXT: loop.for (j < 16) reduce [add]
// CHECK-NEXT: loop.load %[[PARTS]][i, j]
func.func @main(%g: !graph.tensor<f32[1024, 512]>) -> (!graph.tensor<f32[1024, 512]>, !graph.tensor<f32[512]>) {
  %sum = graph.reduce %g kind add dims [1] : f32[1024]
  %wide = graph.broadcast %sum dims [0] : f32[1024, 512]
  %dx = elem.sub %g, %wide
  %db = graph.reduce %g kind add dims [0] : f32[512]
  func.return %dx, %db : !graph.tensor<f32[1024, 512]>, !graph.tensor<f32[512]>
}

// -----

// The columns may be those of the result, and a guard ends the last strip.
// CHECK-LABEL: @main
// CHECK-NEXT: loop.nest (i < (n + 63) floordiv 64)
// CHECK-NEXT: loop.for (j < 64)
// CHECK-NEXT: loop.if (64*i + j < n)
func.func @main(%g: !graph.tensor<f32[n, 512]>) -> (!graph.tensor<f32[n, 512]>, !graph.tensor<f32[512]>) {
  %sum = graph.reduce %g kind add dims [1] : f32[n]
  %wide = graph.broadcast %sum dims [0] : f32[n, 512]
  %dx = elem.sub %g, %wide
  %db = graph.reduce %dx kind add dims [0] : f32[512]
  func.return %dx, %db : !graph.tensor<f32[n, 512]>, !graph.tensor<f32[512]>
}

// -----

// Must not fire: all of it stays in cache anyway.
// CHECK-LABEL: @main
// CHECK: loop.nest (i < 64)
// CHECK: loop.for (j < 64) reduce [add]
func.func @main(%g: !graph.tensor<f32[64, 512]>) -> (!graph.tensor<f32[64, 512]>, !graph.tensor<f32[512]>) {
  %sum = graph.reduce %g kind add dims [1] : f32[64]
  %wide = graph.broadcast %sum dims [0] : f32[64, 512]
  %dx = elem.sub %g, %wide
  %db = graph.reduce %g kind add dims [0] : f32[512]
  func.return %dx, %db : !graph.tensor<f32[64, 512]>, !graph.tensor<f32[512]>
}
