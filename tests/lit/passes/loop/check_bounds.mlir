// RUN: toroid-opt %s --split-input-file --machine avx2 -p check-bounds | FileCheck %s

// CHECK-LABEL: @main
// CHECK: %[[AT:.*]] = loop.value i + 1
// CHECK: loop.index %[[AT]] as (j < n)
// CHECK: loop.load %x[j]
func.func @main(%x: !graph.tensor<f32[n]>) -> !graph.tensor<f32[n]> {
  %y = loop.nest (i < n) into (%out : f32[n]) {
    %a = loop.load %x[i + 1]
    loop.store %a, %out[i]
  }
  func.return %y : !graph.tensor<f32[n]>
}

// -----

// Must not fire: ranges prove it.
// CHECK-LABEL: @main
// CHECK-NOT: loop.index
func.func @main(%x: !graph.tensor<f32[n]>) -> !graph.tensor<f32[n]> {
  %y = loop.nest (i < n) into (%out : f32[n]) {
    %a = loop.load %x[n - 1 - i]
    loop.store %a, %out[i]
  }
  func.return %y : !graph.tensor<f32[n]>
}
