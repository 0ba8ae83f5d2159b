// RUN: toroid-opt %s --split-input-file -p graph-to-loop,inline-producers | FileCheck %s

// CHECK-LABEL: @main
// CHECK-NEXT: loop.nest (i < 4)
// CHECK-NEXT: loop.load %x[2*i + 1]
// CHECK-NEXT: elem.exp
// CHECK-NEXT: elem.mul
// CHECK-NOT: loop.nest
func.func @main(%x: !graph.tensor<f32[8]>) -> !graph.tensor<f32[4]> {
  %a = elem.exp %x
  %b = graph.slice %a start [1] step [2] : f32[4]
  %c = elem.mul %b, %b
  func.return %c : !graph.tensor<f32[4]>
}

// -----

// Must not fire: each exponential would be computed 64 times. The broadcast still goes.
// CHECK-LABEL: @main
// CHECK: %a = loop.nest (i < 8)
// CHECK: loop.nest (i < 64, j < 8)
// CHECK-NEXT: loop.load %a[j]
// CHECK-NOT: loop.nest
func.func @main(%x: !graph.tensor<f32[8]>) -> !graph.tensor<f32[64, 8]> {
  %a = elem.exp %x
  %b = graph.broadcast %a dims [1] : f32[64, 8]
  %c = elem.neg %b
  func.return %c : !graph.tensor<f32[64, 8]>
}

// -----

// The difference needs whole columns of the product, so it can't be its epilogue, and is cheaper to compute twice.
// CHECK-LABEL: @main
// CHECK-NOT: %d = loop.nest
// CHECK: elem.sub
// CHECK-NOT: %d = loop.nest
// CHECK: elem.sub
func.func @main(%x: !graph.tensor<f32[8, 8]>) -> (!graph.tensor<f32[8]>, !graph.tensor<f32[8, 8]>) {
  %p = graph.matmul %x, %x : f32[8, 8]
  %s = graph.reduce %p kind add dims [0] : f32[8]
  %b = graph.broadcast %s dims [1] : f32[8, 8]
  %d = elem.sub %p, %b
  %m = graph.reduce %d kind max dims [0] : f32[8]
  %n = elem.neg %d
  func.return %m, %n : !graph.tensor<f32[8]>, !graph.tensor<f32[8, 8]>
}
