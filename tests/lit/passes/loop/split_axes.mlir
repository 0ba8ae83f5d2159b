// RUN: toroid-opt %s --split-input-file --machine avx2 -p graph-to-loop,inline-producers,split-axes | FileCheck %s

// A flattened transpose.
// CHECK-LABEL: @main
// CHECK-NEXT: loop.nest (i < 3, j < 16)
// CHECK-NEXT: loop.load %x[j, i]
func.func @main(%x: !graph.tensor<f32[16, 3]>) -> !graph.tensor<f32[48]> {
  %t = graph.transpose %x dims [1, 0] : f32[3, 16]
  %y = graph.reshape %t : f32[48]
  func.return %y : !graph.tensor<f32[48]>
}

// -----

// With symbolic sizes.
// CHECK-LABEL: @main
// CHECK-NEXT: loop.nest (i < m, j < n)
// CHECK-NEXT: loop.load %x[j, i]
func.func @main(%x: !graph.tensor<f32[n, m]>) -> !graph.tensor<f32[m*n]> {
  %t = graph.transpose %x dims [1, 0] : f32[m, n]
  %y = graph.reshape %t : f32[m*n]
  func.return %y : !graph.tensor<f32[m*n]>
}

// -----

// Must not fire: an innermost axis of 3 would leave lanes idle.
// CHECK-LABEL: @main
// CHECK-NEXT: loop.nest (i < 48)
func.func @main(%x: !graph.tensor<f32[3, 16]>) -> !graph.tensor<f32[48]> {
  %t = graph.transpose %x dims [1, 0] : f32[16, 3]
  %y = graph.reshape %t : f32[48]
  func.return %y : !graph.tensor<f32[48]>
}
