// RUN: toroid-opt %s --split-input-file -p write-in-place | FileCheck %s

// CHECK-LABEL: @main
// CHECK: elem.constant 1 : i64[1, 1]
// CHECK-NEXT: graph.scatter %cache, %key, %{{.*}}, %at dims [-1, -1] kind set
// CHECK-NEXT: func.return
func.func @main(%cache: !graph.tensor<f32[3, 8]>, %key: !graph.tensor<f32[1, 1]>, %wanted: !graph.tensor<i64[1, 1]>) -> (!graph.tensor<f32[3, 8]> {toroid.overwrites = 0}) {
  %at = elem.and %wanted, %wanted
  %layer = graph.slice %cache start [1, 0] step [1, 1] : f32[1, 8]
  %row = graph.reshape %layer : f32[8]
  %written = graph.scatter %row, %key, %at dims [-1] kind set : f32[8]
  %new = graph.reshape %written : f32[1, 8]
  %before = graph.slice %cache start [0, 0] step [1, 1] : f32[1, 8]
  %after = graph.slice %cache start [2, 0] step [1, 1] : f32[1, 8]
  %y = graph.concat %before, %new, %after dim 0 : f32[3, 8]
  func.return %y : !graph.tensor<f32[3, 8]>
}

// -----

// Must not fire: the rest moves too.
// CHECK-LABEL: @main
// CHECK-NOT: graph.scatter
func.func @main(%cache: !graph.tensor<f32[8]>, %new: !graph.tensor<f32[1]>) -> (!graph.tensor<f32[8]> {toroid.overwrites = 0}) {
  %before = graph.slice %cache start [0] step [1] : f32[3]
  %after = graph.slice %cache start [3] step [1] : f32[4]
  %y = graph.concat %before, %new, %after dim 0 : f32[8]
  func.return %y : !graph.tensor<f32[8]>
}

// -----

// Must not fire: the result is a new tensor, so all of it is stored anyway.
// CHECK-LABEL: @main
// CHECK-NOT: graph.scatter
func.func @main(%cache: !graph.tensor<f32[8]>, %new: !graph.tensor<f32[1]>) -> !graph.tensor<f32[8]> {
  %before = graph.slice %cache start [0] step [1] : f32[3]
  %after = graph.slice %cache start [4] step [1] : f32[4]
  %y = graph.concat %before, %new, %after dim 0 : f32[8]
  func.return %y : !graph.tensor<f32[8]>
}
