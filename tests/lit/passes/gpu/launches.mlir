// RUN: toroid-opt %s --split-input-file -p capture-graphs | FileCheck %s
// RUN: toroid-opt %s --split-input-file -p synchronize | FileCheck %s --check-prefix SYNC

// CHECK-LABEL: @main
// CHECK-NEXT: host.capture
// CHECK-NEXT: host.alloc
// CHECK-NEXT: host.launch
// CHECK-NEXT: host.launch
// CHECK-NEXT: host.free
// CHECK-NEXT: host.replay
// CHECK-NEXT: host.seed
// CHECK-NEXT: host.launch
// CHECK-NEXT: func.return
// SYNC: host.launch
// SYNC-NEXT: host.synchronize
// SYNC-NEXT: host.launch
// SYNC-NEXT: host.synchronize
// SYNC-NEXT: host.free
// SYNC-NEXT: host.seed
kernel.func @k(%x : buffer f32[64, 96], %y : buffer f32[64, 96]) grid (p < 2) {
}
func.func @main(%x: !host.buffer<f32[64, 96]>, %y: !host.buffer<f32[64, 96]>) {
  %t = host.place at 0 : buffer f32[64, 96]
  host.launch @k(%x, %t)
  host.launch @k(%t, %y)
  host.free %t
  %seed = host.seed : buffer i64[]
  host.launch @k(%x, %y)
  func.return
}

// -----

// Products go into the graph, and a constant and an alias make way. Any other operator stays outside.
// CHECK-LABEL: @main
// CHECK-NEXT: host.literal
// CHECK-NEXT: host.capture
// CHECK-NEXT: aten.mm
// CHECK-NEXT: aten.mm
// CHECK-NEXT: host.replay
// CHECK-NEXT: aten.flip
// CHECK-NEXT: host.alias
func.func @main(%x: !host.buffer<f32[4, 4]>) -> !host.buffer<f32[16]> {
  %y = host.extern %x "aten.mm.default(operands[0], operands[0])" : buffer f32[4, 4]
  %flat = host.alias %y offset 0 : buffer f32[16]
  %one = host.literal "0000803F" : buffer f32[]
  %z = host.extern %y "aten.mm.default(operands[0], operands[0])" : buffer f32[4, 4]
  %w = host.extern %z "aten.flip.default(operands[0], [0])" : buffer f32[4, 4]
  func.return %flat : !host.buffer<f32[16]>
}
