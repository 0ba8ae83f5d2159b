// RUN: toroid-opt %s --split-input-file --machine avx2 -p graph-to-loop,inline-producers,fuse,fuse-stencils | FileCheck %s

// CHECK-LABEL: @main
// CHECK-NEXT: loop.nest (strip < 16)
// CHECK-NEXT: %[[STRIP:.*]] = loop.local : f32[66, 256]
// CHECK: elem.exp
// CHECK: loop.load %[[STRIP]][{{.*}} + 2, {{.*}}]
// CHECK-NOT: loop.nest
func.func @main(%x: !graph.tensor<f32[1026, 256]>) -> !graph.tensor<f32[1024, 256]> {
  %e = elem.exp %x
  %above = graph.slice %e start [0, 0] step [1, 1] : f32[1024, 256]
  %below = graph.slice %e start [2, 0] step [1, 1] : f32[1024, 256]
  %y = elem.add %above, %below
  func.return %y : !graph.tensor<f32[1024, 256]>
}

// -----

// Must not fire: the halo is longer than a strip.
// CHECK-LABEL: @main
// CHECK-COUNT-2: loop.nest
func.func @main(%x: !graph.tensor<f32[1224, 256]>) -> !graph.tensor<f32[1024, 256]> {
  %e = elem.exp %x
  %above = graph.slice %e start [0, 0] step [1, 1] : f32[1024, 256]
  %below = graph.slice %e start [200, 0] step [1, 1] : f32[1024, 256]
  %y = elem.add %above, %below
  func.return %y : !graph.tensor<f32[1024, 256]>
}

// -----

// Must not fire: the tensor fits in cache.
// CHECK-LABEL: @main
// CHECK-COUNT-2: loop.nest
func.func @main(%x: !graph.tensor<f32[66, 256]>) -> !graph.tensor<f32[64, 256]> {
  %e = elem.exp %x
  %above = graph.slice %e start [0, 0] step [1, 1] : f32[64, 256]
  %below = graph.slice %e start [2, 0] step [1, 1] : f32[64, 256]
  %y = elem.add %above, %below
  func.return %y : !graph.tensor<f32[64, 256]>
}
