// RUN: toroid-opt %s --split-input-file --machine avx2 -p graph-to-loop,tile-cpu | FileCheck %s

// Whole tiles have no mask, and equal nests share a kernel.
// CHECK-LABEL: kernel.func
// CHECK: kernel.load %in0[{{.*}} + lane0] : f32<[[WIDTH:[0-9]+]]>
// CHECK: kernel.load %in0[lane0 + {{.*}}] if (lane0 < 3) : f32<[[WIDTH]]>
// CHECK-NOT: kernel.func
// CHECK-COUNT-2: kernel.call @{{[a-z_]+}}0(%{{.*}}) in_place [0, 0]
func.func @main(%x: !graph.tensor<f32[131]>) -> !graph.tensor<f32[131]> {
  %a = elem.exp %x
  %b = elem.exp %a
  func.return %b : !graph.tensor<f32[131]>
}

// -----

// Row sums are vectorised along the row, and end with a reduction across lanes.
// CHECK-LABEL: kernel.func
// CHECK: kernel.reduce %{{.*}} kind add lane 0 : f32
func.func @main(%x: !graph.tensor<f32[64, 128]>) -> !graph.tensor<f32[64]> {
  %y = graph.reduce %x kind add dims [1] : f32[64]
  func.return %y : !graph.tensor<f32[64]>
}

// -----

// Column sums must not be: the lanes run across the columns.
// CHECK-LABEL: kernel.func
// CHECK-NOT: kernel.reduce
// CHECK: kernel.store %{{.*}}lane0]
func.func @main(%x: !graph.tensor<f32[64, 128]>) -> !graph.tensor<f32[128]> {
  %y = graph.reduce %x kind add dims [0] : f32[128]
  func.return %y : !graph.tensor<f32[128]>
}

// -----

// A transpose goes in squares, and can't work in place.
// CHECK-LABEL: kernel.func
// CHECK: kernel.load {{.*}} : f32<8, 8>
// CHECK: kernel.call @{{[a-z_]+}}0(%x) : f32[64, 64]
func.func @main(%x: !graph.tensor<f32[64, 64]>) -> !graph.tensor<f32[64, 64]> {
  %y = graph.transpose %x dims [1, 0] : f32[64, 64]
  func.return %y : !graph.tensor<f32[64, 64]>
}

// -----

// CHECK-LABEL: kernel.func
// CHECK: kernel.scratch
// CHECK: kernel.dot {{.*}} : f32<6, 16>
func.func @main(%a: !graph.tensor<f32[96, 64]>, %b: !graph.tensor<f32[64, 64]>) -> !graph.tensor<f32[96, 64]> {
  %c = graph.matmul %a, %b : f32[96, 64]
  func.return %c : !graph.tensor<f32[96, 64]>
}

// -----

// One row is not worth packing for.
// CHECK-LABEL: kernel.func
// CHECK-NOT: kernel.scratch
// CHECK: elem.fma
func.func @main(%a: !graph.tensor<f32[1, 64]>, %b: !graph.tensor<f32[64, 64]>) -> !graph.tensor<f32[1, 64]> {
  %c = graph.matmul %a, %b : f32[1, 64]
  func.return %c : !graph.tensor<f32[1, 64]>
}
