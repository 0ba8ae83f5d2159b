// RUN: toroid-opt %s --split-input-file --verify-diagnostics -p graph-to-loop,inline-producers,apply-schedule | FileCheck %s

// A strip of four needs six.
// CHECK-LABEL: @main
// CHECK: loop.nest scheduled (strip < 3)
// CHECK: loop.local : f32[6]
// CHECK: loop.for (e_i < min(-4*strip + 12, 6))
// CHECK: loop.load %x[4*strip + e_i]
// CHECK: elem.exp
// CHECK: loop.store {{.*}}[e_i]
// CHECK: loop.for (point < min(-4*strip + 10, 4))
// CHECK: loop.load %{{[0-9]+}}[point]
// CHECK: loop.load %{{[0-9]+}}[point + 2]
// CHECK: loop.store {{.*}}[4*strip + point]
func.func @main(%x: !graph.tensor<f32[12]>) -> !graph.tensor<f32[10]> {
  %e = elem.exp %x
  %low = graph.slice %e start [0] step [1] : f32[10]
  %high = graph.slice %e start [2] step [1] : f32[10]
  %y = elem.add %low, %high
  func.return %y : !graph.tensor<f32[10]>
}
schedule.nest "y" {
  schedule.split i by 4 into [strip, point]
  schedule.compute_at "e" at strip as e
}

// -----

// Refused: a check of an index that is not read would be lost.
func.func @main(%x: !graph.tensor<f32[12]>, %ids: !graph.tensor<i64[12]>) -> !graph.tensor<f32[10]> {
  %e = graph.gather %x, %ids dims [-1] : f32[12]
  %y = graph.slice %e start [1] step [1] : f32[10]
  func.return %y : !graph.tensor<f32[10]>
}
schedule.nest "y" {
  // expected-error@+1 {{the producer checks indices or divisors}}
  schedule.compute_at "e" at i as e
}

// -----

// Refused: there is no such producer.
func.func @main(%x: !graph.tensor<f32[12]>) -> !graph.tensor<f32[10]> {
  %e = elem.exp %x
  %low = graph.slice %e start [0] step [1] : f32[10]
  %high = graph.slice %e start [2] step [1] : f32[10]
  %y = elem.add %low, %high
  func.return %y : !graph.tensor<f32[10]>
}
schedule.nest "y" {
  // expected-error@+1 {{no nest named "f" makes an input of this one; those that do are e}}
  schedule.compute_at "f" at i as f
}
