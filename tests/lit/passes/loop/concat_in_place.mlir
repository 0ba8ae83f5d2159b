// RUN: toroid-opt %s --split-input-file --machine avx2 -p graph-to-loop,inline-producers,fuse,concat-in-place | FileCheck %s
// RUN: toroid-opt %s --split-input-file --machine avx2 -p cpu | FileCheck %s --check-prefix HOST

// CHECK-LABEL: @main
// CHECK-NEXT: %[[EMPTY:.*]] = graph.empty
// CHECK-NEXT: %[[HALF:.*]] = loop.nest (i < 4, j < 6)
// CHECK: loop.update %{{.*}}[i, j + 8] kind put from %[[EMPTY]]
// CHECK: loop.nest (i < 4, j < 8)
// CHECK: loop.update %{{.*}}[i, j] kind put from %[[HALF]]
// HOST-LABEL: @main
// HOST-NEXT: %[[OUT:.*]] = host.alloc
// HOST-NEXT: host.launch
// HOST-NEXT: host.launch
// HOST-NEXT: func.return %[[OUT]]
func.func @main(%a: !graph.tensor<f32[4, 8]>, %b: !graph.tensor<f32[8, 6]>) -> !graph.tensor<f32[4, 14]> {
  %c = graph.matmul %a, %b : f32[4, 6]
  %y = graph.concat %a, %c dim 1 : f32[4, 14]
  func.return %y : !graph.tensor<f32[4, 14]>
}

// -----

// Must not fire: the product is needed by itself too.
// CHECK-LABEL: @main
// CHECK-NOT: loop.update
func.func @main(%a: !graph.tensor<f32[4, 8]>, %b: !graph.tensor<f32[8, 6]>) -> (!graph.tensor<f32[4, 14]>, !graph.tensor<f32[4, 6]>) {
  %c = graph.matmul %a, %b : f32[4, 6]
  %y = graph.concat %a, %c dim 1 : f32[4, 14]
  func.return %y, %c : !graph.tensor<f32[4, 14]>, !graph.tensor<f32[4, 6]>
}
