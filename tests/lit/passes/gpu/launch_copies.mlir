// RUN: toroid-opt %s --split-input-file -p launch-copies | FileCheck %s

// CHECK-LABEL: kernel.func @copy_0
// CHECK: host.launch @copy_0(%x, %y)
func.func @main(%x: !host.buffer<f32[n, 8] strides [1, n]>, %y: !host.buffer<f32[n, 8] strides [1, n]>) {
  host.copy %x, %y
  func.return
}

// -----

// Must not fire: no kernel runs there.
// CHECK-LABEL: @main(%x: !host.buffer<f32[8] on "cpu">
// CHECK-NEXT: host.copy
func.func @main(%x: !host.buffer<f32[8] on "cpu">, %y: !host.buffer<f32[8] on "cpu">) {
  host.copy %x, %y
  func.return
}
