// RUN: toroid-opt %s --split-input-file --machine avx2 -p graph-to-loop,inline-producers,fuse | FileCheck %s

// A row's exponentials stay in a local, and are summed as they are made.
// CHECK-LABEL: @main
// CHECK-NEXT: loop.nest (i < n) into
// CHECK-NEXT: %[[ROW:.*]] = loop.local : f32[100]
// CHECK-NEXT: %[[SUM:.*]] = loop.for (j < 100) reduce [add]
// CHECK: loop.store %{{.*}}, %[[ROW]][j]
// CHECK: elem.div %{{.*}}, %[[SUM]]
// CHECK-NOT: loop.nest
func.func @main(%x: !graph.tensor<f32[n, 100]>) -> !graph.tensor<f32[n, 100]> {
  %e = elem.exp %x
  %sum = graph.reduce %e kind add dims [1] : f32[n]
  %wide = graph.broadcast %sum dims [0] : f32[n, 100]
  %y = elem.div %e, %wide
  func.return %y : !graph.tensor<f32[n, 100]>
}

// -----

// Horizontally: two reductions of one input share a loop and a load.
// CHECK-LABEL: @main
// CHECK: loop.for (j < 100) reduce [min, max]
// CHECK-NEXT: %[[A:.*]] = loop.load
// CHECK-NEXT: loop.yield %[[A]], %[[A]]
func.func @main(%x: !graph.tensor<f32[64, 100]>) -> (!graph.tensor<f32[64]>, !graph.tensor<f32[64]>) {
  %low = graph.reduce %x kind min dims [1] : f32[64]
  %high = graph.reduce %x kind max dims [1] : f32[64]
  func.return %low, %high : !graph.tensor<f32[64]>, !graph.tensor<f32[64]>
}

// -----

// An epilogue joins a contraction through a reshape, and the contraction keeps its axes.
// CHECK-LABEL: @main
// CHECK: loop.contract (k < 8) rows [i] columns [j]
// CHECK-NOT: loop.nest
// CHECK: loop.store %{{.*}}[i floordiv 5, i mod 5, j]
func.func @main(%a: !graph.tensor<f32[20, 8]>, %b: !graph.tensor<f32[8, 6]>) -> !graph.tensor<f32[4, 5, 6]> {
  %c = graph.matmul %a, %b : f32[20, 6]
  %d = graph.reshape %c : f32[4, 5, 6]
  %e = elem.tanh %d
  func.return %e : !graph.tensor<f32[4, 5, 6]>
}

// -----

// Must not fire: the second nest reads what other iterations of the first store.
// CHECK-LABEL: @main
// CHECK-COUNT-2: loop.nest
func.func @main(%x: !graph.tensor<f32[64]>) -> !graph.tensor<f32[64]> {
  %e = elem.exp %x
  %mirrored = graph.slice %e start [63] step [-1] : f32[64]
  %y = elem.add %e, %mirrored
  func.return %y : !graph.tensor<f32[64]>
}

// -----

// Must not fire: the extern call needs the first nest, and the second needs the call.
// CHECK-LABEL: @main
// CHECK: loop.nest
// CHECK: graph.extern
// CHECK: loop.nest
func.func @main(%x: !graph.tensor<f32[64]>) -> !graph.tensor<f32[64]> {
  %e = elem.exp %x
  %t = graph.extern %e "aten.tan.default(operands[0])" : f32[64]
  %y = elem.add %e, %t
  func.return %y : !graph.tensor<f32[64]>
}

// -----

// The axes of the second nest are reordered, so that each channel is finished while it is in cache.
// CHECK-LABEL: @main
// CHECK-NEXT: loop.nest (i < 16)
// CHECK-NOT: loop.nest
func.func @main(%x: !graph.tensor<f32[8, 16, 100]>) -> !graph.tensor<f32[8, 16, 100]> {
  %sum = graph.reduce %x kind add dims [0, 2] : f32[16]
  %wide = graph.broadcast %sum dims [1] : f32[8, 16, 100]
  %y = elem.sub %x, %wide
  func.return %y : !graph.tensor<f32[8, 16, 100]>
}

// -----

// Must not fire: a few long columns at a time would not fit in cache.
// CHECK-LABEL: @main
// CHECK-COUNT-2: loop.nest
func.func @main(%x: !graph.tensor<f32[9000, 512]>) -> !graph.tensor<f32[9000, 512]> {
  %sum = graph.reduce %x kind add dims [0] : f32[512]
  %wide = graph.broadcast %sum dims [1] : f32[9000, 512]
  %y = elem.sub %x, %wide
  func.return %y : !graph.tensor<f32[9000, 512]>
}

// -----

// Horizontally, with the second nest's extra axis as an inner loop.
// CHECK-LABEL: @main
// CHECK-NEXT: loop.nest (i < 64)
// CHECK-NOT: loop.nest
func.func @main(%x: !graph.tensor<f32[64, 100]>) -> (!graph.tensor<f32[64]>, !graph.tensor<f32[64, 100]>) {
  %sum = graph.reduce %x kind add dims [1] : f32[64]
  %e = elem.exp %x
  func.return %sum, %e : !graph.tensor<f32[64]>, !graph.tensor<f32[64, 100]>
}

// -----

// Must not fire: a barrier stands between.
// CHECK-LABEL: @main
// CHECK: elem.neg
// CHECK: graph.barrier
// CHECK-NEXT: loop.nest
func.func @main(%x: !graph.tensor<f32[64]>) -> !graph.tensor<f32[64]> {
  %a = elem.neg %x
  %b = graph.barrier %a : f32[64]
  %y = elem.add %b, %x
  func.return %y : !graph.tensor<f32[64]>
}

// -----

// A scan down the columns takes its consumer in, though that runs along the rows.
// CHECK-LABEL: @main
// CHECK: loop.scan
// CHECK-NEXT: elem.neg
func.func @main(%x: !graph.tensor<f32[16, 256]>) -> !graph.tensor<f32[16, 256]> {
  %s = graph.scan %x kind add dim 0 : f32[16, 256]
  %y = elem.neg %s
  func.return %y : !graph.tensor<f32[16, 256]>
}

// -----

// Must not fire: to save a few bytes, the large nest would take its middle axis first.
// CHECK-LABEL: @main
// CHECK: %e = loop.nest (i < 64)
// CHECK: %y = loop.nest (i < 64, j < 64, k < 64)
func.func @main(%x: !graph.tensor<f32[64, 64, 64]>, %w: !graph.tensor<f32[64]>) -> !graph.tensor<f32[64, 64, 64]> {
  %e = elem.exp %w
  %b = graph.broadcast %e dims [1] : f32[64, 64, 64]
  %y = elem.mul %x, %b
  func.return %y : !graph.tensor<f32[64, 64, 64]>
}
