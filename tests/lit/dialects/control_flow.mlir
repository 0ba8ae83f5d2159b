// RUN: toroid-opt %s | toroid-opt | FileCheck %s
// RUN: toroid-opt %s -p cpu | FileCheck %s --check-prefix HOST
// RUN: toroid-run %s --size n=5 | FileCheck %s --check-prefix RESULT

// CHECK: graph.item %count binds [k]
// CHECK: graph.cond %p, %x callees [grow, shrink] : f32[n]

// Passes run on each body. A buffer whose size depends on data stays out of the arena, and no nest moves above the op
// that binds its size.
// HOST: builtin.module @grow
// HOST-NEXT: kernel.func
// HOST: host.item %{{.*}} binds [k]
// HOST-NEXT: host.free
// HOST: host.alloc : buffer i64[k]
// HOST: host.cond

// RESULT-COUNT-2: matches the interpreter
builtin.module @grow {
  func.func @main(%x: !graph.tensor<f32[n]>) -> (!graph.tensor<f32[n]>) {
    %y = elem.exp %x
    func.return %y : !graph.tensor<f32[n]>
  }
}
builtin.module @shrink {
  func.func @main(%x: !graph.tensor<f32[n]>) -> (!graph.tensor<f32[n]>) {
    %y = elem.tanh %x
    func.return %y : !graph.tensor<f32[n]>
  }
}
func.func @main(%x: !graph.tensor<f32[n]>, %counts: !graph.tensor<i64[3]>, %p: !graph.tensor<bool[]>) -> (!graph.tensor<f32[n]>, !graph.tensor<i64[]>) {
  %count = graph.reduce %counts kind add dims [0] : i64[]
  graph.item %count binds [k]
  %steps = graph.iota dim 0 : i64[k]
  %sums = graph.scan %steps kind add dim 0 : i64[k]
  %copy = graph.extern %sums "aten.clone.default(operands[0])" : i64[k]
  %total = graph.reduce %copy kind add dims [0] : i64[]
  %y = graph.cond %p, %x callees [grow, shrink] : f32[n]
  func.return %y, %total : !graph.tensor<f32[n]>, !graph.tensor<i64[]>
}
