// RUN: toroid-opt %S/../../../kernels/matmul.mlir -t triton | FileCheck %s
// RUN: toroid-opt %s -t triton --verify-diagnostics

// CHECK: @triton.jit
// CHECK: for t_ in range(
// CHECK: tl.load({{.*}}, mask={{.*}}, other=0)
// CHECK: tl.dot(

kernel.func @odd(%x : buffer f32[6]) grid () {
  // expected-error@+1 {{not a power of two}}
  %a = kernel.load %x[lane0] : f32<6>
}
func.func @main() {
  func.return
}
