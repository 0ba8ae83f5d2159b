// RUN: toroid-opt %s --split-input-file -p graph-to-loop,tile-cpu,bufferize | FileCheck %s

// A dead intermediate is written over. The argument is not.
// CHECK-LABEL: @main(%x: !host.buffer<f32[8]>)
// CHECK-NEXT: %[[A:.*]] = host.alloc
// CHECK-NEXT: host.launch @{{[a-z_]+}}0(%x, %[[A]])
// CHECK-NEXT: host.launch @{{[a-z_]+}}0(%[[A]], %[[A]])
// CHECK-NEXT: func.return %[[A]]
func.func @main(%x: !graph.tensor<f32[8]>) -> !graph.tensor<f32[8]> {
  %a = elem.exp %x
  %b = elem.exp %a
  func.return %b : !graph.tensor<f32[8]>
}

// -----

// CHECK-LABEL: @main
// CHECK-NEXT: host.launch @{{[a-z_]+}}0(%x, %x)
func.func @main(%x: !graph.tensor<f32[8]>) -> (!graph.tensor<f32[8]> {toroid.overwrites = 0}) {
  %a = elem.exp %x
  func.return %a : !graph.tensor<f32[8]>
}

// -----

// Must not write in place: the kernel reads other positions.
// CHECK-LABEL: @main
// CHECK-NEXT: %[[A:.*]] = host.alloc
// CHECK-NEXT: host.launch @{{[a-z_]+}}0(%x, %[[A]])
// CHECK-NEXT: host.copy %[[A]], %x
// CHECK-NEXT: host.free %[[A]]
func.func @main(%x: !graph.tensor<f32[8]>) -> (!graph.tensor<f32[8]> {toroid.overwrites = 0}) {
  %a = graph.slice %x start [7] step [-1] : f32[8]
  func.return %a : !graph.tensor<f32[8]>
}

// -----

// Nor when the old value is read later. A value that is returned twice gets two buffers.
// CHECK-LABEL: @main
// CHECK: host.launch @{{[a-z_]+}}0(%x, %[[A:[0-9]+]])
// CHECK: host.launch @{{[a-z_]+}}1(%x, %[[B:[0-9]+]])
// CHECK: host.copy %[[B]], %[[C:[0-9]+]]
// CHECK: host.copy %[[A]], %x
// CHECK: func.return %x, %[[B]], %[[C]]
func.func @main(%x: !graph.tensor<f32[8]>) -> (!graph.tensor<f32[8]> {toroid.overwrites = 0}, !graph.tensor<f32[8]>, !graph.tensor<f32[8]>) {
  %a = elem.exp %x
  %b = elem.neg %x
  func.return %a, %b, %b : !graph.tensor<f32[8]>, !graph.tensor<f32[8]>, !graph.tensor<f32[8]>
}

// -----

// A donated argument is as good as a buffer of the program's own. Any other is copied before it is updated.
// CHECK-LABEL: @main(%given
// CHECK-NEXT: host.launch @k(%given, %given)
// CHECK-NEXT: %[[NEW:.*]] = host.alloc
// CHECK-NEXT: host.copy %lent, %[[NEW]]
// CHECK-NEXT: host.launch @k(%lent, %[[NEW]])
kernel.func @k(%x : buffer f32[8], %y : buffer f32[8]) grid () {
}
func.func @main(%given: !graph.tensor<f32[8]> {toroid.donated}, %lent: !graph.tensor<f32[8]>) -> (!graph.tensor<f32[8]>, !graph.tensor<f32[8]>) {
  %a = kernel.call @k(%given) in_place [0, 0] updates [0, 0] : f32[8]
  %b = kernel.call @k(%lent) in_place [0, 0] updates [0, 0] : f32[8]
  func.return %a, %b : !graph.tensor<f32[8]>, !graph.tensor<f32[8]>
}
