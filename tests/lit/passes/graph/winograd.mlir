// RUN: toroid-opt %s --split-input-file --machine avx2 -p winograd --check-each | FileCheck %s

// CHECK-LABEL: @main
// CHECK-NOT: graph.window
// CHECK: graph.matmul {{.*}} : f32[16, 49, 64]
func.func @main(%x: !graph.tensor<f32[1, 15, 15, 64]>, %f: !graph.tensor<f32[576, 64]> {toroid.frozen}) -> !graph.tensor<f32[169, 64]> attributes {toroid.frozen} {
  %windows = graph.window %x dims [1, 2] step [1, 1] dilation [1, 1] : f32[1, 13, 13, 64, 3, 3]
  %taps = graph.transpose %windows dims [0, 1, 2, 4, 5, 3] : f32[1, 13, 13, 3, 3, 64]
  %rows = graph.reshape %taps : f32[169, 576]
  %product = graph.matmul %rows, %f : f32[169, 64]
  %y = elem.neg %product
  func.return %y : !graph.tensor<f32[169, 64]>
}

// -----

// Must not fire: the weights may change.
// CHECK-LABEL: @main
// CHECK: graph.matmul %rows, %f
func.func @main(%x: !graph.tensor<f32[1, 15, 15, 64]>, %f: !graph.tensor<f32[576, 64]>) -> !graph.tensor<f32[169, 64]> attributes {toroid.frozen} {
  %windows = graph.window %x dims [1, 2] step [1, 1] dilation [1, 1] : f32[1, 13, 13, 64, 3, 3]
  %taps = graph.transpose %windows dims [0, 1, 2, 4, 5, 3] : f32[1, 13, 13, 3, 3, 64]
  %rows = graph.reshape %taps : f32[169, 576]
  %product = graph.matmul %rows, %f : f32[169, 64]
  %y = elem.neg %product
  func.return %y : !graph.tensor<f32[169, 64]>
}

// -----

// Must not fire: with so few channels, the sums cost more than the products saved.
// CHECK-LABEL: @main
// CHECK: graph.matmul %rows, %f
func.func @main(%x: !graph.tensor<f32[1, 15, 15, 16]>, %f: !graph.tensor<f32[144, 16]> {toroid.frozen}) -> !graph.tensor<f32[169, 16]> attributes {toroid.frozen} {
  %windows = graph.window %x dims [1, 2] step [1, 1] dilation [1, 1] : f32[1, 13, 13, 16, 3, 3]
  %taps = graph.transpose %windows dims [0, 1, 2, 4, 5, 3] : f32[1, 13, 13, 3, 3, 16]
  %rows = graph.reshape %taps : f32[169, 144]
  %product = graph.matmul %rows, %f : f32[169, 16]
  %y = elem.neg %product
  func.return %y : !graph.tensor<f32[169, 16]>
}
