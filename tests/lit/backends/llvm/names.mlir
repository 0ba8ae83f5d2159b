// RUN: toroid-run %s --size define=5 | FileCheck %s

// Names from the IR can't collide with LLVM's words, the C library's symbols or the compiler's own axes.
// CHECK: result0: f32[5], matches the interpreter
kernel.func @memmove(%x : buffer f32[define], %y : buffer f32[define]) grid (first < define) {
  %a = kernel.load %x[first] : f32
  kernel.store %a, %y[first]
}
func.func @main(%x: !graph.tensor<f32[define]>, %unused: !graph.tensor<f32[i, p, t]>) -> !graph.tensor<f32[define]> attributes {toroid.hints = {i = 1, p = 1, t = 1}} {
  %y = kernel.call @memmove(%x) : f32[define]
  %z = elem.exp %y
  func.return %z : !graph.tensor<f32[define]>
}
