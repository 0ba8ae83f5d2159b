// RUN: toroid-opt %s --split-input-file --verify-diagnostics -p graph-to-loop,inline-producers,apply-schedule | FileCheck %s

// CHECK-LABEL: @main
// CHECK: loop.nest (i < 3, j < 12, k < 4)
// CHECK: loop.if (4*i + k < 10)
// CHECK: loop.load %b[j, 4*i + k]
// CHECK: loop.store {{.*}}[i, j, k]
// CHECK: loop.nest (i < 5, j < 10)
// CHECK: loop.contract (k < 12) rows [i] columns [j]
// CHECK: loop.load %a[i, k]
// CHECK: loop.load %{{[0-9]+}}[j floordiv 4, k, j mod 4]
// CHECK: loop.store {{.*}}[i, j]
func.func @main(%a: !graph.tensor<f32[5, 12]>, %b: !graph.tensor<f32[12, 10]>) -> !graph.tensor<f32[5, 10]> {
  %y = graph.matmul %a, %b : f32[5, 10]
  func.return %y : !graph.tensor<f32[5, 10]>
}
schedule.nest "y" {
  schedule.pack k columns 4
}

// -----

// Refused: it is no product.
func.func @main(%x: !graph.tensor<f32[5, 10]>) -> !graph.tensor<f32[5]> {
  %y = graph.reduce %x kind add dims [1] : f32[5]
  func.return %y : !graph.tensor<f32[5]>
}
schedule.nest "y" {
  // expected-error@+1 {{the nest is not a product with columns and one summed axis}}
  schedule.pack j columns 4
}
