// RUN: toroid-opt %s --split-input-file --verify-diagnostics -p graph-to-loop,inline-producers,apply-schedule | FileCheck %s

// CHECK-LABEL: @main
// CHECK: loop.nest (i < 4)
// CHECK: loop.for (j < 3)
// CHECK: loop.load %a[i, j]
// CHECK: loop.update %{{[0-9]+}}, %{{[0-9]+}}[i, j] kind put from %{{[0-9]+}}
// CHECK: loop.nest (i < 4)
// CHECK: loop.for (j < 2)
// CHECK: loop.load %b[i, j]
// CHECK: loop.update %{{[0-9]+}}, %{{[0-9]+}}[i, j + 3] kind put from %{{[0-9]+}}
func.func @main(%a: !graph.tensor<f32[4, 3]>, %b: !graph.tensor<f32[4, 2]>) -> !graph.tensor<f32[4, 5]> {
  %p = graph.scan %a kind add dim 1 : f32[4, 3]
  %q = graph.scan %b kind max dim 1 : f32[4, 2]
  %y = graph.concat %p, %q dim 1 : f32[4, 5]
  func.return %y : !graph.tensor<f32[4, 5]>
}
schedule.nest "y" {
  schedule.store_into
}

// -----

// Refused: it neither concatenates nor pads.
func.func @main(%x: !graph.tensor<f32[5, 10]>) -> !graph.tensor<f32[5, 10]> {
  %y = elem.exp %x
  func.return %y : !graph.tensor<f32[5, 10]>
}
schedule.nest "y" {
  // expected-error@+1 {{the nest must concatenate or pad a whole tensor that another nest can store anywhere}}
  schedule.store_into
}
