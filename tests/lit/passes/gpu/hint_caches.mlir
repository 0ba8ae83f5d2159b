// RUN: toroid-opt %s --split-input-file -p hint-caches | FileCheck %s

// CHECK-LABEL: kernel.func
// CHECK: kernel.load {{.*}} reuse again
// CHECK: kernel.load {{.*}} reuse last
kernel.func @k(%x : buffer f32[64, 96], %y : buffer f32[64, 96]) grid (p < 2) {
  kernel.for t = 0 to 4 {
    %a = kernel.load %x[256*p + 64*t + lane0] : f32<64>
  }
  kernel.for u = 0 to 4 {
    %b = kernel.load %x[256*p + 64*u + lane0] : f32<64>
  }
}
func.func @main(%x: !host.buffer<f32[64, 96]>, %y: !host.buffer<f32[64, 96]>) {
  host.launch @k(%x, %y)
  func.return
}

// -----

// CHECK-LABEL: kernel.func
// CHECK-NEXT: %x[lane0] reuse again
// CHECK-NEXT: %y[64*p + lane0] reuse once
kernel.func @k(%x : buffer f32[64, 96], %y : buffer f32[64, 96]) grid (p < 2) {
  %a = kernel.load %x[lane0] : f32<64>
  %b = kernel.load %y[64*p + lane0] : f32<64>
}
func.func @main(%x: !host.buffer<f32[64, 96]>, %y: !host.buffer<f32[64, 96]>) {
  host.launch @k(%x, %y)
  func.return
}

// -----

// Must not fire: neighbouring loads share their lines.
// CHECK-LABEL: kernel.func
// CHECK-NOT: reuse
kernel.func @k(%x : buffer f32[64, 96], %y : buffer f32[64, 96]) grid (p < 2) {
  %a = kernel.load %x[64*p + lane0] : f32<64>
  %b = kernel.load %x[64*p + lane0 + 1] : f32<64>
}
func.func @main(%x: !host.buffer<f32[64, 96]>, %y: !host.buffer<f32[64, 96]>) {
  host.launch @k(%x, %y)
  func.return
}
