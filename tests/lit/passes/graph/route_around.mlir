// RUN: toroid-opt %s --split-input-file --machine avx2 -p 'route-around{lacking=scan}' | FileCheck %s

// CHECK-LABEL: @main
// CHECK: graph.pad %x low [1]
// CHECK: graph.pad %{{.*}} low [2]
// CHECK-NOT: graph.{{scan|pad}}
func.func @main(%x: !graph.tensor<f32[4]>) -> !graph.tensor<f32[4]> {
  %y = graph.scan %x kind add dim 0 : f32[4]
  func.return %y : !graph.tensor<f32[4]>
}

// -----

// Must not fire: sorts are there.
// CHECK-LABEL: @main
// CHECK: graph.sort
func.func @main(%x: !graph.tensor<i64[4]>) -> !graph.tensor<i64[4]> {
  %y = graph.sort %x dim 0 : i64[4]
  func.return %y : !graph.tensor<i64[4]>
}
