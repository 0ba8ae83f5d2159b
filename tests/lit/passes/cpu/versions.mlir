// RUN: toroid-opt %s --split-input-file --machine avx2 -p cpu | FileCheck %s

// CHECK-LABEL: kernel.func
// CHECK: kernel.if (d < 4, d >= 3)
// CHECK: 3*lane0
// CHECK: } else {
func.func @main(%x: !graph.tensor<f32[n, d]>) -> !graph.tensor<f32[n]> attributes {toroid.hints = {d = 3}} {
  %y = graph.reduce %x kind max dims [1] : f32[n]
  func.return %y : !graph.tensor<f32[n]>
}

// -----

// Must not fire: the size is not tiny.
// CHECK-LABEL: kernel.func
// CHECK-NOT: d < 101
func.func @main(%x: !graph.tensor<f32[n, d]>) -> !graph.tensor<f32[n]> attributes {toroid.hints = {d = 100}} {
  %y = graph.reduce %x kind max dims [1] : f32[n]
  func.return %y : !graph.tensor<f32[n]>
}

// -----

// CHECK-LABEL: kernel.func
// CHECK: kernel.if (c < 4, c >= 3)
// CHECK: 3*lane0
func.func @main(%x: !graph.tensor<f32[n, c]>) -> !graph.tensor<f32[c, n]> attributes {toroid.hints = {c = 3}} {
  %y = loop.nest (i < c, j < n) into (%out : f32[c, n]) {
    %a = loop.load %x[j, i]
    loop.store %a, %out[i, j]
  }
  func.return %y : !graph.tensor<f32[c, n]>
}

// -----

// CHECK-LABEL: kernel.func
// CHECK: kernel.if (d < 17, d >= 16)
func.func @main(%x: !graph.tensor<f32[n, d]>) -> !graph.tensor<f32[n, 2*d]> attributes {toroid.hints = {d = 16}} {
  %y = graph.concat %x, %x dim 1 : f32[n, 2*d]
  func.return %y : !graph.tensor<f32[n, 2*d]>
}

// -----

// Must not fire: the row is long, so that few of its tiles have masks.
// CHECK-LABEL: kernel.func
// CHECK-NOT: d < 501
func.func @main(%x: !graph.tensor<f32[n, d]>) -> !graph.tensor<f32[n, 2*d]> attributes {toroid.hints = {d = 500}} {
  %y = graph.concat %x, %x dim 1 : f32[n, 2*d]
  func.return %y : !graph.tensor<f32[n, 2*d]>
}
