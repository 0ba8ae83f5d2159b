// RUN: toroid-opt %s --split-input-file --machine avx2 -p triton | FileCheck %s

// The scores are computed for the sum, again for the second product, and never stored.
// CHECK: kernel.func @{{.*}}(%in0 : {{[^%]*}}, %in1 : {{[^%]*}}, %in2 : {{[^%]*}}, %out0 : buffer f32[128, 16]) grid (p < 4)
// CHECK-COUNT-3: kernel.dot
// CHECK-NOT: kernel.dot
// CHECK-NOT: kernel.func
func.func @main(%q: !graph.tensor<f32[128, 16]>, %k: !graph.tensor<f32[16, 256]>, %v: !graph.tensor<f32[256, 16]>) -> !graph.tensor<f32[128, 16]> {
  %s = graph.matmul %q, %k : f32[128, 256]
  %e = elem.exp %s
  %total = graph.reduce %e kind add dims [1] : f32[128]
  %wide = graph.broadcast %total dims [0] : f32[128, 256]
  %w = elem.div %e, %wide
  %y = graph.matmul %w, %v : f32[128, 16]
  func.return %y : !graph.tensor<f32[128, 16]>
}
