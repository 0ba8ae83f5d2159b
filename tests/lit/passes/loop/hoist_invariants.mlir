// RUN: toroid-opt %s --split-input-file -p hoist-invariants | FileCheck %s

// CHECK-LABEL: @main
// CHECK: loop.load %s[i]
// CHECK-NEXT: elem.exp
// CHECK-NEXT: loop.for
// CHECK-NEXT: loop.load %x[i, j]
func.func @main(%x: !graph.tensor<f32[8, n]>, %s: !graph.tensor<f32[8]>) -> !graph.tensor<f32[8]> {
  %y = loop.nest (i < 8) into (%out : f32[8]) {
    %sum = loop.for (j < n) reduce [add] {
      %a = loop.load %x[i, j]
      %b = loop.load %s[i]
      %c = elem.exp %b
      %d = elem.mul %a, %c
      loop.yield %d
    }
    loop.store %sum, %out[i]
  }
  func.return %y : !graph.tensor<f32[8]>
}

// -----

// Must not fire: if the loop is empty, so is the row.
// CHECK-LABEL: @main
// CHECK: loop.for
// CHECK: loop.load %x[i, 0]
func.func @main(%x: !graph.tensor<f32[8, n]>, %s: !graph.tensor<f32[8]>) -> !graph.tensor<f32[8]> {
  %y = loop.nest (i < 8) into (%out : f32[8]) {
    %sum = loop.for (j < n) reduce [add] {
      %a = loop.load %x[i, j]
      %b = loop.load %x[i, 0]
      %c = elem.exp %b
      %d = elem.mul %a, %c
      loop.yield %d
    }
    loop.store %sum, %out[i]
  }
  func.return %y : !graph.tensor<f32[8]>
}
