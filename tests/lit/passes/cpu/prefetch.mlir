// RUN: toroid-opt %s --split-input-file --machine avx2 -p cpu | FileCheck %s

// Down a column, each step is a page away.
// CHECK-LABEL: kernel.func
// CHECK: kernel.prefetch %in0 at {{.*}} + 16384 lines 2 step 16
func.func @main(%x: !graph.tensor<f32[4096, 1024]>) -> !graph.tensor<f32[1024]> {
  %y = graph.reduce %x kind max dims [0] : f32[1024]
  func.return %y : !graph.tensor<f32[1024]>
}

// -----

// The next row is fetched while the exponentials of this one are taken.
// CHECK-LABEL: kernel.func
// CHECK: elem.max
// CHECK: kernel.prefetch %in0 at 1024*p + {{.*}} + 1024 lines
// CHECK: elem.exp
func.func @main(%x: !graph.tensor<f32[4096, 1024]>) -> !graph.tensor<f32[4096]> {
  %max = graph.reduce %x kind max dims [1] : f32[4096]
  %wide = graph.broadcast %max dims [0] : f32[4096, 1024]
  %shifted = elem.sub %x, %wide
  %e = elem.exp %shifted
  %y = graph.reduce %e kind add dims [1] : f32[4096]
  func.return %y : !graph.tensor<f32[4096]>
}

// -----

// Must not fire: the tensor is small.
// CHECK-LABEL: kernel.func
// CHECK-NOT: kernel.prefetch
func.func @main(%x: !graph.tensor<f32[32, 1024]>) -> !graph.tensor<f32[1024]> {
  %y = graph.reduce %x kind max dims [0] : f32[1024]
  func.return %y : !graph.tensor<f32[1024]>
}
