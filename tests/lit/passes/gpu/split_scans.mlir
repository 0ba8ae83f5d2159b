// RUN: toroid-opt %s --split-input-file --gpu sm_90 -p split-scans | FileCheck %s

// CHECK-LABEL: @main
// CHECK: graph.reduce {{.*}} dims [2] : i32[2, 10]
// CHECK: graph.scan {{.*}} dim 1 : i32[2, 10, 1]
// CHECK: graph.scan {{.*}} dim 2 : i32[2, 10, 4096]
func.func @main(%x: !graph.tensor<i32[2, 40000]>) -> !graph.tensor<i32[2, 40000]> {
  %y = graph.scan %x kind add dim 1 : i32[2, 40000]
  func.return %y : !graph.tensor<i32[2, 40000]>
}

// -----

// The rows fill the device.
// CHECK-LABEL: @main
// CHECK-NOT: graph.reduce
func.func @main(%x: !graph.tensor<i32[200, 4000]>) -> !graph.tensor<i32[200, 4000]> {
  %y = graph.scan %x kind add dim 1 : i32[200, 4000]
  func.return %y : !graph.tensor<i32[200, 4000]>
}
