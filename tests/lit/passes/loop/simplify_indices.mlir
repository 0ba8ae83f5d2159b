// RUN: toroid-opt %s --split-input-file -p simplify-indices | FileCheck %s

// CHECK-LABEL: @main
// CHECK-NEXT: loop.nest (i < 4, j < n)
// CHECK-NEXT: loop.load %x[i, j]
// CHECK-NEXT: loop.store
func.func @main(%x: !graph.tensor<f32[4, n]>) -> !graph.tensor<f32[4, n]> {
  %y = loop.nest (i < 4, j < n) into (%out : f32[4, n]) {
    %position = loop.value (n*i + j) floordiv n : i64
    loop.index %position as (row < 4)
    %a = loop.if (j < n + 1) {
      %b = loop.load %x[row, j mod n]
      loop.yield %b
    } else {
      %zero = elem.constant 0.0 : f32
      loop.yield %zero
    }
    loop.store %a, %out[i, j]
  }
  func.return %y : !graph.tensor<f32[4, n]>
}

// -----

// Must not fire: i - 1 can be negative, and i can reach 8.
// CHECK-LABEL: @main
// CHECK: loop.if (i < 8)
// CHECK-NEXT: loop.load %x[(i + 7) mod 8]
func.func @main(%x: !graph.tensor<f32[8]>) -> !graph.tensor<f32[9]> {
  %y = loop.nest (i < 9) into (%out : f32[9]) {
    %a = loop.if (i < 8) {
      %b = loop.load %x[(i - 1) mod 8]
      loop.yield %b
    } else {
      %zero = elem.constant 0.0 : f32
      loop.yield %zero
    }
    loop.store %a, %out[i]
  }
  func.return %y : !graph.tensor<f32[9]>
}
