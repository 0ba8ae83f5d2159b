// RUN: toroid-opt %s --split-input-file -p use-descriptors | FileCheck %s
// RUN: toroid-opt %s --split-input-file --gpu sm_80 -p use-descriptors | FileCheck %s --check-prefix OLD
// RUN: toroid-opt %s --split-input-file -p 'use-descriptors{fewest=100000}' | FileCheck %s --check-prefix OLD

// OLD-NOT: load_block

// Only what feeds a dot is worth it.
// CHECK-LABEL: kernel.func
// CHECK: kernel.load_block %x at [32*p, 32] of [50, 96] strides [96, 1]
// CHECK: kernel.load %y
kernel.func @k(%x : buffer f32[64, 96], %y : buffer f32[64, 96]) grid (p < 2) {
  %zero = elem.constant 0.0 : f32<32, 32>
  %a = kernel.load %x[96*(32*p + lane1) + lane0 + 32] if (32*p + lane1 < 50) : f32<32, 32>
  %c = kernel.dot %a, %zero, %zero : f32<32, 32>
  %b = kernel.load %y[96*lane1 + lane0] : f32<32, 32>
}
func.func @main(%x: !host.buffer<f32[64, 96]>, %y: !host.buffer<f32[64, 96]>) {
  host.launch @k(%x, %y)
  func.return
}

// -----

// CHECK-LABEL: kernel.func
// CHECK: kernel.load_block %x at [32*p, 0] of [96, 64] strides [1, 96]
kernel.func @k(%x : buffer f32[64, 96], %y : buffer f32[64, 96]) grid (p < 2) {
  %zero = elem.constant 0.0 : f32<32, 32>
  %a = kernel.load %x[96*lane0 + 32*p + lane1] : f32<32, 32>
  %c = kernel.dot %a, %zero, %zero : f32<32, 32>
  %b = kernel.load %y[96*lane1 + lane0] : f32<32, 32>
}
func.func @main(%x: !host.buffer<f32[64, 96]>, %y: !host.buffer<f32[64, 96]>) {
  host.launch @k(%x, %y)
  func.return
}

// -----

// Must not fire: the block starts off a 16-byte boundary.
// CHECK-LABEL: kernel.func
// CHECK-NOT: load_block
kernel.func @k(%x : buffer f32[64, 96], %y : buffer f32[64, 96]) grid (p < 2) {
  %zero = elem.constant 0.0 : f32<32, 32>
  %a = kernel.load %x[96*lane1 + lane0 + 1] : f32<32, 32>
  %c = kernel.dot %a, %zero, %zero : f32<32, 32>
  %b = kernel.load %y[96*lane1 + lane0] : f32<32, 32>
}
func.func @main(%x: !host.buffer<f32[64, 96]>, %y: !host.buffer<f32[64, 96]>) {
  host.launch @k(%x, %y)
  func.return
}

// -----

// Must not fire: the mask is not an edge.
// CHECK-LABEL: kernel.func
// CHECK-NOT: load_block
kernel.func @k(%x : buffer f32[64, 96], %y : buffer f32[64, 96]) grid (p < 2) {
  %zero = elem.constant 0.0 : f32<32, 32>
  %a = kernel.load %x[96*lane1 + lane0] if (lane0 < lane1) : f32<32, 32>
  %c = kernel.dot %a, %zero, %zero : f32<32, 32>
  %b = kernel.load %y[96*lane1 + lane0] : f32<32, 32>
}
func.func @main(%x: !host.buffer<f32[64, 96]>, %y: !host.buffer<f32[64, 96]>) {
  host.launch @k(%x, %y)
  func.return
}

// -----

// Must not fire: a row of the block runs into the next row of the matrix.
// CHECK-LABEL: kernel.func
// CHECK-NOT: load_block
kernel.func @k(%x : buffer f32[64, 96], %y : buffer f32[64, 96]) grid (p < 2) {
  %zero = elem.constant 0.0 : f32<32, 32>
  %a = kernel.load %x[96*lane1 + lane0 + 80] : f32<32, 32>
  %c = kernel.dot %a, %zero, %zero : f32<32, 32>
  %b = kernel.load %y[96*lane1 + lane0] : f32<32, 32>
}
func.func @main(%x: !host.buffer<f32[64, 96]>, %y: !host.buffer<f32[64, 96]>) {
  host.launch @k(%x, %y)
  func.return
}
