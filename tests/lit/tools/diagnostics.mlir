// RUN: not toroid-opt %s --split-input-file --verify-diagnostics -p graph-to-loop,fuse 2>&1 >%t | FileCheck %s

// A remark that is announced is no complaint.
func.func @main(%x: !graph.tensor<f32[8]>) -> !graph.tensor<f32[8]> {
  %a = elem.exp %x
  // expected-remark-re@below {{fused vertically {{.*}} saving {{[0-9]+}} bytes}}
  %b = elem.neg %a
  func.return %b : !graph.tensor<f32[8]>
}

// -----

// CHECK-NOT: {{mlir:[0-9]:}}
// CHECK: diagnostics.mlir:17:1: error: the expected remark 'inlined' was not produced
// CHECK-NEXT: unexpected: {{.*}}diagnostics.mlir:19:3: remark: fused vertically
func.func @main(%x: !graph.tensor<f32[8]>) -> !graph.tensor<f32[8]> {
  %a = elem.exp %x
  // expected-remark@above {{inlined}}
  %b = elem.neg %a
  func.return %b : !graph.tensor<f32[8]>
}
