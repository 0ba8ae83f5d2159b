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
