// RUN: toroid-opt %s --split-input-file -p trim-masked | FileCheck %s

// CHECK-LABEL: @main
// CHECK: graph.item %{{.*}} most 7 binds [seen]
// CHECK: graph.slice %k {{.*}} : f32[4, 64*seen + 64]
// CHECK: elem.exp %{{.*}} : f32[2, 64*seen + 64]
// CHECK: graph.slice %v {{.*}} : f32[64*seen + 64, 3]
func.func @main(%q: !graph.tensor<f32[2, 4]>, %k: !graph.tensor<f32[4, 512]>, %v: !graph.tensor<f32[512, 3]>, %seen: !graph.tensor<bool[2, 512]>) -> (!graph.tensor<f32[2, 3]>, !graph.tensor<f32[2]>) {
  %scores = graph.matmul %q, %k : f32[2, 512]
  %hidden = elem.constant -inf : f32[2, 512]
  %masked = elem.select %seen, %scores, %hidden : f32[2, 512]
  %weights = elem.exp %masked
  %total = graph.reduce %weights kind add dims [1] : f32[2]
  %y = graph.matmul %weights, %v : f32[2, 3]
  func.return %y, %total : !graph.tensor<f32[2, 3]>, !graph.tensor<f32[2]>
}

// -----

// The weights are a result too.
// CHECK-LABEL: @main
// CHECK-NOT: graph.item
func.func @main(%scores: !graph.tensor<f32[2, 512]>, %v: !graph.tensor<f32[512, 3]>, %seen: !graph.tensor<bool[2, 512]>) -> (!graph.tensor<f32[2, 3]>, !graph.tensor<f32[2]>, !graph.tensor<f32[2, 512]>) {
  %hidden = elem.constant -inf : f32[2, 512]
  %masked = elem.select %seen, %scores, %hidden : f32[2, 512]
  %weights = elem.exp %masked
  %total = graph.reduce %weights kind add dims [1] : f32[2]
  %y = graph.matmul %weights, %v : f32[2, 3]
  func.return %y, %total, %weights : !graph.tensor<f32[2, 3]>, !graph.tensor<f32[2]>, !graph.tensor<f32[2, 512]>
}

// -----

// A masked key weighs minus one, and not nothing.
// CHECK-LABEL: @main
// CHECK-NOT: graph.item
func.func @main(%scores: !graph.tensor<f32[2, 512]>, %v: !graph.tensor<f32[512, 3]>, %seen: !graph.tensor<bool[2, 512]>) -> (!graph.tensor<f32[2, 3]>, !graph.tensor<f32[2]>) {
  %hidden = elem.constant -inf : f32[2, 512]
  %masked = elem.select %seen, %scores, %hidden : f32[2, 512]
  %weights = elem.tanh %masked
  %total = graph.reduce %weights kind add dims [1] : f32[2]
  %y = graph.matmul %weights, %v : f32[2, 3]
  func.return %y, %total : !graph.tensor<f32[2, 3]>, !graph.tensor<f32[2]>
}
