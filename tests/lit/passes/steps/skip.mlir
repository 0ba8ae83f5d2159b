// RUN: toroid-opt %s --split-input-file --verify-diagnostics -p graph-to-loop,inline-producers,apply-schedule | FileCheck %s

// CHECK-LABEL: @main
// CHECK: loop.nest scheduled (i < 8)
// CHECK: loop.local : f32[2, 4]
// CHECK: loop.for (k < 3 serial, panel < 2)
// CHECK: loop.if (4*panel < i + 1)
// CHECK: loop.for (column < 4)
// CHECK: loop.contract (sums_one < 1) rows [] columns []
// CHECK: loop.load %a[i, k]
// CHECK: loop.load %b[k, 4*panel + column]
// CHECK: loop.if (k >= 1)
// CHECK: loop.load %{{[0-9]+}}[panel, column]
// CHECK: loop.store {{.*}}[panel, column]
// CHECK: loop.for (sums_panel < 2, sums_column < 4)
// CHECK: loop.load %{{[0-9]+}}[sums_panel, sums_column]
// CHECK: loop.if (4*sums_panel + sums_column < i + 1)
// CHECK: loop.store {{.*}}[i, 4*sums_panel + sums_column]
func.func @main(%a: !graph.tensor<f32[8, 3]>, %b: !graph.tensor<f32[3, 8]>) -> !graph.tensor<f32[8, 8]> {
  %y = loop.nest (i < 8, j < 8) into (%out : f32[8, 8]) {
    %d = loop.contract (k < 3) rows [i] columns [j] {
      %l = loop.load %a[i, k]
      loop.yield %l
    } by {
      %r = loop.load %b[k, j]
      loop.yield %r
    }
    %zero = elem.constant 0.0 : f32
    %v = loop.if (j <= i) {
      loop.yield %d
    } else {
      loop.yield %zero
    }
    loop.store %v, %out[i, j]
  }
  func.return %y : !graph.tensor<f32[8, 8]>
}
schedule.nest "y" {
  schedule.split j by 4 into [panel, column]
  schedule.accumulate k outside panel as sums
  schedule.skip panel
}

// -----

// Refused: there is no mask.
func.func @main(%a: !graph.tensor<f32[5, 12]>, %b: !graph.tensor<f32[12, 10]>) -> !graph.tensor<f32[5, 10]> {
  %y = graph.matmul %a, %b : f32[5, 10]
  func.return %y : !graph.tensor<f32[5, 10]>
}
schedule.nest "y" {
  schedule.split j by 5 into [panel, column]
  schedule.accumulate k outside panel as sums
  // expected-error@+1 {{no mask on indices discards what is stored inside panel}}
  schedule.skip panel
}
