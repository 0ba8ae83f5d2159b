// RUN: toroid-opt %s --split-input-file --machine avx2 -p graph-to-loop,split-reductions | FileCheck %s

// CHECK-LABEL: @main
// CHECK: %[[PARTS:.*]] = loop.nest (i < 32)
// CHECK: loop.for (j < 31251) reduce [max]
// CHECK-NEXT: loop.if (31251*i + j < 1000001)
// CHECK: elem.constant -inf
// CHECK: loop.for (i < 32) reduce [max]
// CHECK-NEXT: loop.load %[[PARTS]][i]
func.func @main(%x: !graph.tensor<f32[1000001]>) -> !graph.tensor<f32[]> {
  %y = graph.reduce %x kind max dims [0] : f32[]
  func.return %y : !graph.tensor<f32[]>
}

// -----

// Must not fire: there is a row for each thread.
// CHECK-LABEL: @main
// CHECK: loop.for (j < 1000000)
func.func @main(%x: !graph.tensor<f32[8, 1000000]>) -> !graph.tensor<f32[8]> {
  %y = graph.reduce %x kind add dims [1] : f32[8]
  func.return %y : !graph.tensor<f32[8]>
}
