// RUN: toroid-opt %s --split-input-file --machine avx2 -p graph-to-loop,pad-in-place | FileCheck %s

// CHECK-LABEL: @main
// CHECK: graph.empty : f32[10, 32]
// CHECK: loop.scan
// CHECK-NEXT: loop.update %{{.*}}[i + 1, j] kind put
// CHECK-NOT: loop.if
func.func @main(%x: !graph.tensor<f32[8, 32]>) -> !graph.tensor<f32[10, 32]> {
  %e = graph.scan %x kind add dim 1 : f32[8, 32]
  %y = graph.pad %e low [1, 0] value 0.0 : f32[10, 32]
  func.return %y : !graph.tensor<f32[10, 32]>
}

// -----

// Must not fire: an argument is where it is.
// CHECK-LABEL: @main
// CHECK-NOT: graph.empty
// CHECK: loop.if
func.func @main(%x: !graph.tensor<f32[8, 32]>) -> !graph.tensor<f32[10, 32]> {
  %e = graph.scan %x kind add dim 1 : f32[8, 32]
  %y = graph.pad %x low [1, 0] value 0.0 : f32[10, 32]
  func.return %y : !graph.tensor<f32[10, 32]>
}
