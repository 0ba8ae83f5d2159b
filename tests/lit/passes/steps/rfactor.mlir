// RUN: toroid-opt %s --split-input-file --verify-diagnostics -p graph-to-loop,inline-producers,apply-schedule | FileCheck %s

// The last piece is masked.
// CHECK-LABEL: @main
// CHECK: loop.nest (i < 5, j < 3)
// CHECK: loop.for (k < 4) reduce [add]
// CHECK: loop.if (4*j + k < 10)
// CHECK: loop.load %x[i, 4*j + k]
// CHECK: loop.store {{.*}}[i, j]
// CHECK: loop.nest (i < 5)
// CHECK: loop.for (j < 3) reduce [add]
// CHECK: loop.load %{{[0-9]+}}[i, j]
// CHECK: loop.store {{.*}}[i]
func.func @main(%x: !graph.tensor<f32[5, 10]>) -> !graph.tensor<f32[5]> {
  %y = graph.reduce %x kind add dims [1] : f32[5]
  func.return %y : !graph.tensor<f32[5]>
}
schedule.nest "y" {
  schedule.rfactor j pieces 3
}

// -----

// Split-k.
// CHECK-LABEL: @main
// CHECK: loop.nest (k < 2, i < 5, j < 10)
// CHECK: loop.contract (l < 6) rows [i] columns [j]
// CHECK: loop.load %a[i, 6*k + l]
// CHECK: loop.load %b[6*k + l, j]
// CHECK: loop.store {{.*}}[i, j, k]
// CHECK: loop.nest (i < 5, j < 10)
// CHECK: loop.for (k < 2) reduce [add]
// CHECK: loop.load %{{[0-9]+}}[i, j, k]
// CHECK: loop.store {{.*}}[i, j]
func.func @main(%a: !graph.tensor<f32[5, 12]>, %b: !graph.tensor<f32[12, 10]>) -> !graph.tensor<f32[5, 10]> {
  %y = graph.matmul %a, %b : f32[5, 10]
  func.return %y : !graph.tensor<f32[5, 10]>
}
schedule.nest "y" {
  schedule.rfactor k pieces 2
}

// -----

// Refused: it is a scan.
func.func @main(%x: !graph.tensor<f32[5, 10]>) -> !graph.tensor<f32[5, 10]> {
  %y = graph.scan %x kind add dim 1 : f32[5, 10]
  func.return %y : !graph.tensor<f32[5, 10]>
}
schedule.nest "y" {
  // expected-error@+1 {{the nest must be one reduction, with no scan, and store only after it}}
  schedule.rfactor j pieces 2
}

// -----

// Refused: the loops have been changed already.
func.func @main(%x: !graph.tensor<f32[5, 10]>) -> !graph.tensor<f32[5]> {
  %y = graph.reduce %x kind add dims [1] : f32[5]
  func.return %y : !graph.tensor<f32[5]>
}
schedule.nest "y" {
  schedule.split i by 2 into [pair, row]
  // expected-error@+1 {{it must come before the steps on this nest's own loops}}
  schedule.rfactor j pieces 2
}

// -----

// A reduction in a branch is not the one that is cut.
// CHECK-LABEL: @main
// CHECK: loop.for ({{.*}} < 5) reduce [add]
// CHECK: loop.nest
// CHECK: loop.for ({{.*}} < 3) reduce [max]
// CHECK: loop.for ({{.*}} < 2) reduce [add]
func.func @main(%x: !graph.tensor<f32[5, 10]>) -> !graph.tensor<f32[5]> {
  %y = loop.nest (i < 5) into (%out : f32[5]) {
    %first = loop.if (i < 2) {
      %top = loop.for (k < 3) reduce [max] {
        %a = loop.load %x[i, k]
        loop.yield %a
      }
      loop.yield %top
    } else {
      %zero = elem.constant 0.0 : f32
      loop.yield %zero
    }
    %sum = loop.for (j < 10) reduce [add] {
      %b = loop.load %x[i, j]
      loop.yield %b
    }
    %both = elem.add %first, %sum
    loop.store %both, %out[i]
  }
  func.return %y : !graph.tensor<f32[5]>
}
schedule.nest "y" {
  schedule.rfactor j pieces 2
}
