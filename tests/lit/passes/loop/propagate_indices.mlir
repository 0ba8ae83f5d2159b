// RUN: toroid-opt %s --split-input-file --machine avx2 -p graph-to-loop,propagate-indices,inline-producers,simplify-indices | FileCheck %s

// An index that counts back from the end: its wrap and its bounds check go, and the access is direct.
// CHECK-LABEL: @main
// CHECK-NEXT: loop.nest
// CHECK-NEXT: loop.load %x[-i + 7]
// CHECK-NEXT: loop.store
func.func @main(%x: !graph.tensor<f32[8]>) -> !graph.tensor<f32[8]> {
  %i = graph.iota dim 0 : i64[8]
  %minus = elem.constant -1 : i64[8]
  %zero = elem.constant 0 : i64[8]
  %size = elem.constant 8 : i64[8]
  %back = elem.sub %minus, %i
  %negative = elem.lt %back, %zero
  %wrapped = elem.add %back, %size
  %at = elem.select %negative, %wrapped, %back
  %y = graph.gather %x, %at dims [-1] : f32[8]
  func.return %y : !graph.tensor<f32[8]>
}

// -----

// Halves are exact in a float.
// CHECK-LABEL: @main
// CHECK: loop.load %x[i floordiv 2]
func.func @main(%x: !graph.tensor<f32[8]>) -> !graph.tensor<f32[16]> {
  %i = graph.iota dim 0 : i64[16]
  %f = elem.cast %i : f32[16]
  %half = elem.constant 0.5 : f32[16]
  %scaled = elem.mul %f, %half
  %at = elem.cast %scaled : i64[16]
  %y = graph.gather %x, %at dims [-1] : f32[16]
  func.return %y : !graph.tensor<f32[16]>
}

// -----

// A comparison of iotas becomes a mask.
// CHECK-LABEL: @main
// CHECK-NOT: elem.le
// CHECK: loop.if (j < i + 1)
func.func @main(%x: !graph.tensor<f32[n, n]>, %z: !graph.tensor<f32[n, n]>) -> !graph.tensor<f32[n, n]> {
  %row = graph.iota dim 0 : i64[n, n]
  %column = graph.iota dim 1 : i64[n, n]
  %keep = elem.le %column, %row
  %y = elem.select %keep, %x, %z
  func.return %y : !graph.tensor<f32[n, n]>
}

// -----

// Must not fire: thirds round.
// CHECK-LABEL: @main
// CHECK: elem.mul
// CHECK: loop.index
func.func @main(%x: !graph.tensor<f32[8]>) -> !graph.tensor<f32[16]> {
  %i = graph.iota dim 0 : i64[16]
  %f = elem.cast %i : f32[16]
  %third = elem.constant 0.333333343 : f32[16]
  %scaled = elem.mul %f, %third
  %at = elem.cast %scaled : i64[16]
  %y = graph.gather %x, %at dims [-1] : f32[16]
  func.return %y : !graph.tensor<f32[16]>
}

// -----

// Must not fire: the product overflows, so the division does not undo it.
// CHECK-LABEL: @main
// CHECK: elem.mul
// CHECK: elem.floordiv
func.func @main() -> !graph.tensor<i64[8]> {
  %i = graph.iota dim 0 : i64[8]
  %large = elem.constant 2305843009213693952 : i64[8]
  %product = elem.mul %i, %large
  %y = elem.floordiv %product, %large
  func.return %y : !graph.tensor<i64[8]>
}

// -----

// Being outside a band is a mask too, with its sides exchanged.
// CHECK-LABEL: @main
// CHECK: loop.if (i >= 2, i < 6)
// CHECK-NOT: elem.select
func.func @main(%x: !graph.tensor<f32[8]>, %fill: !graph.tensor<f32[8]>) -> !graph.tensor<f32[8]> {
  %i = graph.iota dim 0 : i64[8]
  %two = elem.constant 2 : i64[8]
  %five = elem.constant 5 : i64[8]
  %before = elem.lt %i, %two
  %after = elem.lt %five, %i
  %outside = elem.or %before, %after
  %y = elem.select %outside, %fill, %x
  func.return %y : !graph.tensor<f32[8]>
}
