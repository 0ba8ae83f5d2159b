// RUN: toroid-opt %s --split-input-file --machine avx2 -p graph-to-loop,pack-operands | FileCheck %s

// Many programs would each pack it.
// CHECK-LABEL: @main
// CHECK: %[[PANELS:.*]] = loop.nest {{.*}} f32[5, 96, 16])
// CHECK: loop.load %[[PANELS]][j floordiv 16, k, j mod 16]
func.func @main(%x: !graph.tensor<f32[4000, 96]>, %w: !graph.tensor<f32[96, 80]>) -> !graph.tensor<f32[4000, 80]> {
  %y = graph.matmul %x, %w : f32[4000, 80]
  func.return %y : !graph.tensor<f32[4000, 80]>
}

// -----

// A frozen operand is packed however few read it.
// CHECK-LABEL: @main
// CHECK: floordiv
func.func @main(%x: !graph.tensor<f32[32, 96]>, %w: !graph.tensor<f32[96, 80]> {toroid.frozen}) -> !graph.tensor<f32[32, 80]> attributes {toroid.frozen} {
  %y = graph.matmul %x, %w : f32[32, 80]
  func.return %y : !graph.tensor<f32[32, 80]>
}

// -----

// Must not fire: one program packs it as it goes.
// CHECK-LABEL: @main
// CHECK-NOT: floordiv
// CHECK: func.return
func.func @main(%x: !graph.tensor<f32[32, 96]>, %w: !graph.tensor<f32[96, 80]>) -> !graph.tensor<f32[32, 80]> {
  %y = graph.matmul %x, %w : f32[32, 80]
  func.return %y : !graph.tensor<f32[32, 80]>
}
