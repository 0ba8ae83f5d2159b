// RUN: toroid-opt %s --split-input-file -p insert-barriers | FileCheck %s

// CHECK-LABEL: kernel.func
// CHECK: kernel.store
// CHECK-NEXT: kernel.barrier
// CHECK-NEXT: kernel.for
// CHECK-NEXT: kernel.load
kernel.func @k(%x : buffer f32[64, 96], %y : buffer f32[64, 96]) grid (p < 2) {
  %a = kernel.load %x[lane0] : f32<64>
  kernel.store %a, %y[lane0]
  kernel.for t = 0 to 4 {
    %b = kernel.load %y[63 - lane0] : f32<64>
  }
}
func.func @main(%x: !host.buffer<f32[64, 96]>, %y: !host.buffer<f32[64, 96]>) {
  host.launch @k(%x, %y)
  func.return
}

// -----

// CHECK-LABEL: kernel.func
// CHECK-NEXT: kernel.for
// CHECK-NEXT: kernel.barrier
kernel.func @k(%x : buffer f32[64, 96], %y : buffer f32[64, 96]) grid (p < 2) {
  kernel.for t = 0 to 4 {
    %a = kernel.load %y[63 - lane0] : f32<64>
    kernel.store %a, %y[lane0]
  }
}
func.func @main(%x: !host.buffer<f32[64, 96]>, %y: !host.buffer<f32[64, 96]>) {
  host.launch @k(%x, %y)
  func.return
}

// -----

// Must not fire: nothing that is stored is loaded.
// CHECK-LABEL: kernel.func
// CHECK-NOT: kernel.barrier
kernel.func @k(%x : buffer f32[64, 96], %y : buffer f32[64, 96]) grid (p < 2) {
  kernel.for t = 0 to 4 {
    %a = kernel.load %x[64*t + lane0] : f32<64>
    kernel.store %a, %y[64*t + lane0]
  }
}
func.func @main(%x: !host.buffer<f32[64, 96]>, %y: !host.buffer<f32[64, 96]>) {
  host.launch @k(%x, %y)
  func.return
}
