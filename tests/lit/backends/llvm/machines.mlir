// RUN: toroid-opt %s --machine avx2 -p cpu -t asm | FileCheck %s --check-prefixes CHECK,AVX2
// RUN: toroid-opt %s --machine avx512 -p cpu -t asm | FileCheck %s --check-prefixes CHECK,AVX512
// RUN: toroid-opt %s --machine neon -p cpu -t asm | FileCheck %s --check-prefixes CHECK,NEON
// RUN: toroid-opt %s --machine avx2 -p cpu -t llvm | FileCheck %s --check-prefix LLVM
// RUN: toroid-opt %s --machine avx2 -p cpu -t llvm | FileCheck %s --check-prefix STRICT
// STRICT-NOT: {{ (fast|contract|reassoc|nnan|ninf|nsz) }}

// Vectors of the machine's width, a masked tail, and no call for a transcendental.
// CHECK-LABEL: toroid.{{[a-z_]+}}0.body:
// CHECK-NOT: {{(exp|log|tanh|erf)f}}
// AVX2: vfmadd{{[0-9]+}}ps {{.*}}%ymm
// AVX2: vmaskmovps
// AVX512: vfmadd{{[0-9]+}}ps {{.*}}%zmm
// AVX512: vmovups {{.*}}%k
// NEON: fmla v{{[0-9]+}}.4s
// CHECK-NOT: {{(exp|log|tanh|erf)f}}

// The register tile of a matmul: a run of multiply-adds with nothing spilled between them.
// CHECK-LABEL: toroid.{{[a-z_]+}}1.body:
// AVX2: vbroadcastss
// AVX2-NEXT: vfmadd231ps %ymm
// AVX2-NEXT: vfmadd231ps %ymm
// AVX512: vbroadcastss
// AVX512-NEXT: vfmadd231ps %zmm
// AVX512-NEXT: vfmadd231ps %zmm
// AVX512-NEXT: vfmadd231ps %zmm
// NEON: fmla
// NEON-NOT: [sp
// NEON: b.ne

// CHECK-LABEL: toroid_main:

// LLVM: @llvm.masked.load.v{{[0-9]+}}f32
// LLVM: define i64 @toroid_main
// LLVM-COUNT-2: call i64 @launch
func.func @main(%x: !graph.tensor<f32[n]>, %a: !graph.tensor<f32[96, 64]>, %b: !graph.tensor<f32[64, 192]>) -> (!graph.tensor<f32[n]>, !graph.tensor<f32[96, 192]>) {
  %0 = elem.exp %x
  %1 = elem.log %0
  %2 = elem.tanh %1
  %3 = elem.erf %2
  %c = graph.matmul %a, %b : f32[96, 192]
  func.return %3, %c : !graph.tensor<f32[n]>, !graph.tensor<f32[96, 192]>
}
