// RUN: toroid-opt %s --machine avx2 -p cpu --remarks -o %t 2>&1 | FileCheck %s
// RUN: toroid-run %s | FileCheck %s --check-prefix RESULT

// CHECK-DAG: remarks.mlir:12:{{.*}} remark: stored: an element costs 21, and is needed 2 times
// CHECK-DAG: remarks.mlir:14:{{.*}} remark: not fused with {{.*}}remarks.mlir:12:{{.*}} it reads elements that other iterations store
// CHECK-DAG: remarks.mlir:15:{{.*}} remark: fused vertically with {{.*}}remarks.mlir:14:{{.*}} saving 16384 bytes
// CHECK-DAG: remarks.mlir:17:{{.*}} remark: not fused across the barrier at {{.*}}remarks.mlir:16:

// RESULT-COUNT-2: matches the interpreter

func.func @main(%x: !graph.tensor<f32[64, 64]>) -> (!graph.tensor<f32[64, 64]>, !graph.tensor<f32[64]>) {
  %e = elem.exp %x
  %mirrored = graph.slice %e start [63, 0] step [-1, 1] : f32[64, 64]
  %y = elem.add %e, %mirrored
  %sum = graph.reduce %y kind add dims [1] : f32[64]
  %kept = graph.barrier %sum : f32[64]
  %z = elem.neg %kept
  func.return %y, %z : !graph.tensor<f32[64, 64]>, !graph.tensor<f32[64]>
}
