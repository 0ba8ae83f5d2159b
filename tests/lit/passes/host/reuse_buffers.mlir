// RUN: toroid-opt %s --split-input-file --machine avx2 -p graph-to-loop,tile-cpu,bufferize,reuse-buffers | FileCheck %s
// RUN: toroid-opt %s --split-input-file --machine avx2 -t memory -p graph-to-loop,tile-cpu,bufferize,reuse-buffers | FileCheck %s --check-prefix PLAN

// The second long tensor takes the place of the first. What is returned is left alone.
// CHECK-LABEL: @main
// CHECK-NEXT: host.place at 512 : buffer f32[64]
// CHECK: host.place at 0 : buffer f32[128]
// CHECK: host.alloc : buffer f32[]
// CHECK: host.place at 0 : buffer f32[128]
// PLAN: arena: 768 bytes; lower bound: 768 bytes
// PLAN-NEXT: ops 1-3: arena + 512: f32[64] {{.*}}reuse_buffers.mlir:
func.func @main(%x: !graph.tensor<f32[64]>) -> !graph.tensor<f32[]> {
  %a = elem.exp %x
  %b = graph.concat %a, %a dim 0 : f32[128]
  %c = graph.reduce %b kind add dims [0] : f32[]
  %d = graph.concat %x, %x dim 0 : f32[128]
  %e = graph.reduce %d kind max dims [0] : f32[]
  %y = elem.add %c, %e
  func.return %y : !graph.tensor<f32[]>
}

// -----

// Symbolic offsets are right for every size.
// CHECK-LABEL: @main
// CHECK-NEXT: host.place at 128*n : buffer f32[16*n]
// CHECK: host.place at 0 : buffer f32[32*n]
// PLAN: arena: 98304 bytes; lower bound: 98304 bytes; for n = 512
func.func @main(%x: !graph.tensor<f32[16*n]>, %n: !graph.size<n>) -> !graph.tensor<f32[]> {
  %a = elem.exp %x
  %b = graph.concat %a, %a dim 0 : f32[32*n]
  %c = graph.reduce %b kind add dims [0] : f32[]
  %d = graph.concat %x, %x dim 0 : f32[32*n]
  %e = graph.reduce %d kind max dims [0] : f32[]
  %y = elem.add %c, %e
  func.return %y : !graph.tensor<f32[]>
}

// -----

// A result lends its memory before it is written, and a donated argument after its last use.
// CHECK-LABEL: @main
// CHECK-NEXT: %[[Y:.*]] = host.alloc
// CHECK-NEXT: host.place %[[Y]] at 0 : buffer f32[32]
// CHECK: host.place %x at 0 : buffer f32[16]
// PLAN: arena: 0 bytes
// PLAN-NEXT: result 0 + 0
// PLAN-NEXT: argument 0 + 0
func.func @main(%x: !graph.tensor<f32[64]> {toroid.donated}) -> !graph.tensor<f32[48]> {
  %a = graph.slice %x start [0] step [2] : f32[32]
  %b = graph.slice %a start [0] step [2] : f32[16]
  %y = graph.concat %b, %b, %b dim 0 : f32[48]
  func.return %y : !graph.tensor<f32[48]>
}

// -----

// Must not borrow: the argument is not donated, and the result is being written.
// CHECK-LABEL: @main
// CHECK-NEXT: host.place at 0 : buffer f32[16]
func.func @main(%x: !graph.tensor<f32[64]>) -> !graph.tensor<f32[48]> {
  %b = graph.slice %x start [0] step [2] : f32[16]
  %y = graph.concat %b, %b, %b dim 0 : f32[48]
  func.return %y : !graph.tensor<f32[48]>
}
