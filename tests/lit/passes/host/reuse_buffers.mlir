// RUN: toroid-opt %s --split-input-file -p reuse-buffers | FileCheck %s

// Two dead neighbours make room for one larger buffer. What is live, or is returned, is left alone.
// CHECK-LABEL: @main
// CHECK-NEXT: %a = host.place at 0
// CHECK-NEXT: %b = host.place at 64
// CHECK-NEXT: %c = host.place at 128
// CHECK: %d = host.place at 0
// CHECK-NEXT: %e = host.place at 192
// CHECK-NEXT: %out = host.alloc
func.func @main() -> !host.buffer<f32[8]> {
  %a = host.alloc : buffer f32[16]
  %b = host.alloc : buffer i8[3]
  %c = host.alloc : buffer f32[16]
  host.free %a
  host.free %b
  %d = host.alloc : buffer f64[16]
  %e = host.alloc : buffer f32[1]
  %out = host.alloc : buffer f32[8]
  func.return %out : !host.buffer<f32[8]>
}

// -----

// A symbolic buffer takes a dead one's place only if it is sure to fit.
// CHECK-LABEL: @main
// CHECK-NEXT: %a = host.place at 0
// CHECK: %b = host.place at 128*n
// CHECK-NEXT: %c = host.place at 0
func.func @main(%x: !host.buffer<f32[n, m]>) {
  %a = host.alloc : buffer f32[n, 32]
  host.free %a
  %b = host.alloc : buffer f32[m, 16]
  %c = host.alloc : buffer f32[n, 16]
  func.return
}
