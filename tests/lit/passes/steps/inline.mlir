// RUN: toroid-opt %s --split-input-file --verify-diagnostics -p graph-to-loop,inline-producers,apply-schedule | FileCheck %s

// CHECK-LABEL: @main
// CHECK: loop.nest scheduled (i < 10)
// CHECK: loop.load %x[i]
// CHECK: elem.exp
// CHECK: loop.load %x[i + 2]
// CHECK: elem.exp
// CHECK: loop.store {{.*}}[i]
func.func @main(%x: !graph.tensor<f32[12]>) -> !graph.tensor<f32[10]> {
  %e = elem.exp %x
  %low = graph.slice %e start [0] step [1] : f32[10]
  %high = graph.slice %e start [2] step [1] : f32[10]
  %y = elem.add %low, %high
  func.return %y : !graph.tensor<f32[10]>
}
schedule.nest "y" {
  schedule.inline "e"
}

// -----

// Refused: the producer has a loop.
func.func @main(%x: !graph.tensor<f32[12]>) -> !graph.tensor<f32[10]> {
  %e = graph.scan %x kind add dim 0 : f32[12]
  %low = graph.slice %e start [0] step [1] : f32[10]
  %high = graph.slice %e start [2] step [1] : f32[10]
  %y = elem.add %low, %high
  func.return %y : !graph.tensor<f32[10]>
}
schedule.nest "y" {
  // expected-error@+1 {{the producer must be a formula for each element, with no loops; compute_at takes the others}}
  schedule.inline "e"
}
