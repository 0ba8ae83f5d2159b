// RUN: toroid-opt %s --split-input-file -p narrow-indices | FileCheck %s

// CHECK-LABEL: kernel.func
// CHECK-SAME: reach 127 {
kernel.func @k(%x : buffer f32[64, 96], %y : buffer f32[64, 96]) grid (p < 2) {
  %a = kernel.load %x[64*p + lane0] : f32<64>
}
func.func @main(%x: !host.buffer<f32[64, 96]>, %y: !host.buffer<f32[64, 96]>) {
  host.launch @k(%x, %y)
  func.return
}

// -----

// A partial result counts, though the whole is small.
// CHECK-LABEL: kernel.func
// CHECK-SAME: reach 3000000063 {
kernel.func @k(%x : buffer f32[64, 96], %y : buffer f32[64, 96]) grid (p < 2) {
  %a = kernel.load %x[(3000000000*p + lane0) floordiv 1000000007] : f32<64>
}
func.func @main(%x: !host.buffer<f32[64, 96]>, %y: !host.buffer<f32[64, 96]>) {
  host.launch @k(%x, %y)
  func.return
}

// -----

// CHECK-LABEL: kernel.func
// CHECK-SAME: reach 96*n + 159 {
kernel.func @k(%x : buffer f32[n, 96], %y : buffer f32[n, 96]) grid (p < n) {
  %a = kernel.load %x[96*p + lane0] : f32<64>
}
func.func @main(%x: !host.buffer<f32[n, 96]>, %y: !host.buffer<f32[n, 96]>) {
  host.launch @k(%x, %y)
  func.return
}
