// RUN: toroid-opt %s --split-input-file --verify-diagnostics -p graph-to-loop,inline-producers,apply-schedule | FileCheck %s

// CHECK-LABEL: @main
// CHECK: loop.nest scheduled (i < 3)
// CHECK: loop.local : f32[]
// CHECK: loop.local : f32[]
// CHECK: loop.for (block < 3 serial)
// CHECK: loop.for (j < min(-4*block + 10, 4)) reduce [max]
// CHECK: loop.load %x[i, 4*block + j]
// CHECK: loop.if (block >= 1)
// CHECK: loop.load %{{[0-9]+}}[]
// CHECK: loop.store {{.*}}[]
// CHECK: elem.exp
// CHECK: loop.for (k < min(-4*block + 10, 4)) reduce [add]
// CHECK: loop.load %x[i, 4*block + k]
// CHECK: elem.exp
// CHECK: loop.if (block >= 1)
// CHECK: loop.load %{{[0-9]+}}[]
// CHECK: loop.store {{.*}}[]
// CHECK: loop.load %{{[0-9]+}}[]
// CHECK: elem.exp
// CHECK: loop.load %{{[0-9]+}}[]
// CHECK: loop.store {{.*}}[i]
func.func @main(%x: !graph.tensor<f32[3, 10]>) -> !graph.tensor<f32[3]> {
  %y = loop.nest (i < 3) into (%out : f32[3]) {
    %top = loop.for (j < 10) reduce [max] {
      %a = loop.load %x[i, j]
      loop.yield %a
    }
    %sum = loop.for (k < 10) reduce [add] {
      %b = loop.load %x[i, k]
      %d = elem.sub %b, %top
      %e = elem.exp %d
      loop.yield %e
    }
    loop.store %sum, %out[i]
  }
  func.return %y : !graph.tensor<f32[3]>
}
schedule.nest "y" {
  schedule.online k by 4 as block
}

// -----

// Refused: only an exponential can be rescaled.
func.func @main(%x: !graph.tensor<f32[3, 10]>) -> !graph.tensor<f32[3]> {
  %y = loop.nest (i < 3) into (%out : f32[3]) {
    %top = loop.for (j < 10) reduce [max] {
      %a = loop.load %x[i, j]
      loop.yield %a
    }
    %sum = loop.for (k < 10) reduce [add] {
      %b = loop.load %x[i, k]
      %d = elem.sub %b, %top
      %e = elem.tanh %d
      loop.yield %e
    }
    loop.store %sum, %out[i]
  }
  func.return %y : !graph.tensor<f32[3]>
}
schedule.nest "y" {
  // expected-error@+1 {{a difference from the maximum goes to something other than exp}}
  schedule.online k by 4 as block
}
