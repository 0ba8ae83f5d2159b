// RUN: toroid-opt %s --split-input-file --verify-diagnostics -p graph-to-loop,inline-producers,apply-schedule | FileCheck %s

// CHECK-LABEL: @main
// CHECK: loop.nest (i < 2)
// CHECK: loop.local : f32[4, 12]
// CHECK: loop.for (j < 4, k < 12)
// CHECK: loop.contract (l < 3) rows [j] columns [k]
// CHECK: loop.load %a[4*i + j, l]
// CHECK: loop.load %b[l, k]
// CHECK: loop.store {{.*}}[j, k]
// CHECK: loop.for (p < 4, q < 2)
// CHECK: loop.contract (r < 12) rows [p] columns [q]
// CHECK: loop.load %{{[0-9]+}}[p, r]
// CHECK: loop.load %c[r, q]
// CHECK: loop.store {{.*}}[4*i + p, q]
func.func @main(%a: !graph.tensor<f32[8, 3]>, %b: !graph.tensor<f32[3, 12]>, %c: !graph.tensor<f32[12, 2]>) -> !graph.tensor<f32[8, 2]> {
  %s = graph.matmul %a, %b : f32[8, 12]
  %y = graph.matmul %s, %c : f32[8, 2]
  func.return %y : !graph.tensor<f32[8, 2]>
}
schedule.nest "y" {
  schedule.chain rows 4
}

// -----

// Refused: there is no earlier product.
func.func @main(%a: !graph.tensor<f32[5, 12]>, %b: !graph.tensor<f32[12, 10]>) -> !graph.tensor<f32[5, 10]> {
  %y = graph.matmul %a, %b : f32[5, 10]
  func.return %y : !graph.tensor<f32[5, 10]>
}
schedule.nest "y" {
  // expected-error@+1 {{its left operand does not come from another product}}
  schedule.chain rows 4
}
