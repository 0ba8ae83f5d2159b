// RUN: toroid-opt %s --split-input-file -p graph-to-loop,inline-producers,reorder-loops | FileCheck %s

// The intermediate is laid out as it is written, and its consumer follows.
// CHECK-LABEL: @main
// CHECK: loop.nest (j < 40, i < 30) into (%{{.*}} : f32[30, 40] strides [1, 30])
// CHECK: loop.for (j < 40, i < 30) reduce [add]
func.func @main(%x: !graph.tensor<f32[40, 30]>) -> (!graph.tensor<f32[]>, !graph.tensor<f32[]>) {
  %a = graph.transpose %x dims [1, 0] : f32[30, 40]
  %b = elem.exp %a
  %c = graph.reduce %b kind add dims [0, 1] : f32[]
  %d = graph.reduce %b kind max dims [0, 1] : f32[]
  func.return %c, %d : !graph.tensor<f32[]>, !graph.tensor<f32[]>
}

// -----

// Must not fire: a result keeps its strides, and the store outweighs the load.
// CHECK-LABEL: @main
// CHECK: loop.nest (i < 30, j < 40) into (%{{.*}} : f32[30, 40])
func.func @main(%x: !graph.tensor<f32[40, 30]>) -> !graph.tensor<f32[30, 40]> {
  %a = graph.transpose %x dims [1, 0] : f32[30, 40]
  func.return %a : !graph.tensor<f32[30, 40]>
}

// -----

// Must not fire: scans down the columns run side by side, and write whole rows.
// CHECK-LABEL: @main
// CHECK: %s = loop.nest (i < 64) into (%{{\w+}} : f32[16, 64]) {
func.func @main(%x: !graph.tensor<f32[16, 64]>) -> !graph.tensor<f32[16, 64]> {
  %s = graph.scan %x kind add dim 0 : f32[16, 64]
  %y = elem.neg %s
  func.return %y : !graph.tensor<f32[16, 64]>
}
