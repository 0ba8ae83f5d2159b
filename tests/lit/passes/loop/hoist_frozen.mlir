// RUN: toroid-opt %s --split-input-file --machine avx2 -p graph-to-loop,hoist-frozen | FileCheck %s

// CHECK-LABEL: builtin.module @prepare
// CHECK: elem.sqrt
// CHECK: %scale = graph.prepare %w callees [prepare]
// CHECK-NOT: elem.sqrt
func.func @main(%x: !graph.tensor<f32[8]>, %w: !graph.tensor<f32[8]> {toroid.frozen}) -> !graph.tensor<f32[8]> attributes {toroid.frozen} {
  %scale = elem.sqrt %w
  %y = elem.mul %x, %scale
  func.return %y : !graph.tensor<f32[8]>
}

// -----

// Must not fire: nobody has asked to freeze.
// CHECK-LABEL: // -----
// CHECK-NOT: prepare
func.func @main(%x: !graph.tensor<f32[8]>, %w: !graph.tensor<f32[8]> {toroid.frozen}) -> !graph.tensor<f32[8]> {
  %scale = elem.sqrt %w
  %y = elem.mul %x, %scale
  func.return %y : !graph.tensor<f32[8]>
}

// -----

// Must not fire: the caller might write to a result.
func.func @main(%x: !graph.tensor<f32[8]>, %w: !graph.tensor<f32[8]> {toroid.frozen}) -> !graph.tensor<f32[8]> attributes {toroid.frozen} {
  %scale = elem.sqrt %w
  %y = elem.mul %x, %scale
  func.return %scale : !graph.tensor<f32[8]>
}
