// RUN: toroid-opt %s --gpu sm_90 --load %S/Inputs/splits.py --choices Splits -p use-tensor-cores | toroid-opt | FileCheck %s
// RUN: toroid-opt %s --gpu sm_80 -p 'use-tensor-cores{tf32=true}' | FileCheck %s --check-prefix TF32
// RUN: toroid-opt %s --gpu gfx942 -p 'use-tensor-cores{tf32=true}' | FileCheck %s --check-prefix WHOLE
// RUN: toroid-opt %s --gpu sm_90 -p use-tensor-cores | FileCheck %s --check-prefix WHOLE

// WHOLE-NOT: factors

// The second dot's factors suit tensor cores as they are.
// CHECK: kernel.dot %a, %a, %a factors split :
// CHECK: kernel.dot %b, %b, %a :
// TF32: kernel.dot %a, %a, %a factors tf32 :
// TF32: kernel.dot %b, %b, %a :
kernel.func @k(%x : buffer f32[16, 16], %y : buffer bf16[16, 16]) grid (p < 1) {
  %a = kernel.load %x[16*lane1 + lane0] : f32<16, 16>
  %b = kernel.load %y[16*lane1 + lane0] : bf16<16, 16>
  %wide = kernel.dot %a, %a, %a : f32<16, 16>
  %narrow = kernel.dot %b, %b, %a : f32<16, 16>
}
func.func @main() {
  func.return
}
