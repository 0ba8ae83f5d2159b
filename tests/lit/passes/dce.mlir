// RUN: toroid-opt %s --split-input-file -p dce | FileCheck %s

// CHECK-NOT: kernel.func
// CHECK-LABEL: @main
// CHECK-NEXT: graph.extern
// CHECK-NEXT: elem.neg
// CHECK-NEXT: func.return
kernel.func @unused() grid () {
}
func.func @main(%x: !graph.tensor<f32[4]>) -> !graph.tensor<f32[4]> {
  %a = elem.exp %x
  %b = elem.log %a
  %draw = graph.extern "aten.rand.default([4])" : f32[4]
  %c = elem.neg %x
  func.return %c : !graph.tensor<f32[4]>
}

// -----

// In a nest, a check stays though its index is unused.
// CHECK-LABEL: @main
// CHECK-NOT: elem.neg
// CHECK: loop.index
func.func @main(%x: !graph.tensor<i64[4]>) -> !graph.tensor<i64[4]> {
  %y = loop.nest (i < 4) into (%out : i64[4]) {
    %a = loop.load %x[i]
    %b = elem.neg %a
    loop.index %a as (k < 9)
    loop.store %a, %out[i]
  }
  func.return %y : !graph.tensor<i64[4]>
}
