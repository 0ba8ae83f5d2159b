// RUN: toroid-opt %s --split-input-file --verify-diagnostics -p graph-to-loop,inline-producers,apply-schedule | FileCheck %s

// CHECK-LABEL: @main
// CHECK: loop.nest scheduled (panel < 2)
// CHECK: loop.local : f32[5, 12]
// CHECK: loop.for (packed_column < 5, packed_k < 12)
// CHECK: loop.load %b[packed_k, 5*panel + packed_column]
// CHECK: loop.store {{.*}}[packed_column, packed_k]
// CHECK: loop.for (i < 5, column < 5)
// CHECK: loop.contract (k < 12) rows [i] columns [column]
// CHECK: loop.load %a[i, k]
// CHECK: loop.load %{{[0-9]+}}[column, k]
// CHECK: loop.store {{.*}}[i, 5*panel + column]
func.func @main(%a: !graph.tensor<f32[5, 12]>, %b: !graph.tensor<f32[12, 10]>) -> !graph.tensor<f32[5, 10]> {
  %y = graph.matmul %a, %b : f32[5, 10]
  func.return %y : !graph.tensor<f32[5, 10]>
}
schedule.nest "y" {
  schedule.split j by 5 into [panel, column]
  schedule.reorder [panel, i]
  schedule.stage rhs at panel layout [column, k] as packed
}

// -----

// Refused: the layout lacks an axis that the operand depends on.
func.func @main(%a: !graph.tensor<f32[5, 12]>, %b: !graph.tensor<f32[12, 10]>) -> !graph.tensor<f32[5, 10]> {
  %y = graph.matmul %a, %b : f32[5, 10]
  func.return %y : !graph.tensor<f32[5, 10]>
}
schedule.nest "y" {
  // expected-error@+1 {{the layout must have [j, k], and no axis but those inside i}}
  schedule.stage in1 at i layout [j] as packed
}

// -----

// A load is widened once, and the layout needs no axis that its index divides away.
// CHECK-LABEL: @main
// CHECK: loop.local : f32[4]
// CHECK: loop.for (wide_group < 4)
// CHECK-NEXT: loop.load %s[i, wide_group]
// CHECK-NEXT: elem.cast {{.*}} : f32
// CHECK: loop.for (group < 4, term < 8)
// CHECK: %[[SCALE:.*]] = loop.load %{{[0-9]+}}[group]
// CHECK: loop.store %[[SCALE]],
func.func @main(%s: !graph.tensor<f16[5, 4]>) -> !graph.tensor<f32[5, 32]> {
  %y = loop.nest (i < 5, j < 32) into (%out : f32[5, 32]) {
    %narrow = loop.load %s[i, j floordiv 8]
    %wide = elem.cast %narrow : f32
    loop.store %wide, %out[i, j]
  }
  func.return %y : !graph.tensor<f32[5, 32]>
}
schedule.nest "y" {
  schedule.split j by 8 into [group, term]
  schedule.stage in0 at i layout [group] type f32 as wide
}

// -----

// Refused: the type would round.
func.func @main(%a: !graph.tensor<f32[5, 12]>, %b: !graph.tensor<f32[12, 10]>) -> !graph.tensor<f32[5, 10]> {
  %y = graph.matmul %a, %b : f32[5, 10]
  func.return %y : !graph.tensor<f32[5, 10]>
}
schedule.nest "y" {
  // expected-error@+1 {{the type must hold every f32: one of f32, f64}}
  schedule.stage in1 at i type f16 as packed
}
