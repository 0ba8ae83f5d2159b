// RUN: toroid-opt %s --split-input-file --verify-diagnostics -p graph-to-loop,inline-producers,'apply-schedule{gpu=true}' | FileCheck %s

// CHECK-LABEL: @main
// CHECK: launch [2, 3, 1]
// CHECK: loop.load %x[i, j]
// CHECK: elem.exp
// CHECK: loop.store {{.*}}[i, j]
func.func @main(%x: !graph.tensor<f32[5, 10]>) -> !graph.tensor<f32[5, 10]> {
  %y = elem.exp %x
  func.return %y : !graph.tensor<f32[5, 10]>
}
schedule.nest "y" {
  schedule.launch warps 2 stages 3
}

// -----

// Refused: the warps are no power of two.
func.func @main(%x: !graph.tensor<f32[5, 10]>) -> !graph.tensor<f32[5, 10]> {
  %y = elem.exp %x
  func.return %y : !graph.tensor<f32[5, 10]>
}
schedule.nest "y" {
  // expected-error@+1 {{the warps are a power of two up to 32, and the stages at most 16}}
  schedule.launch warps 3
}

// -----

// Refused: a team has no reduction to share.
func.func @main(%x: !graph.tensor<f32[5, 10]>) -> !graph.tensor<f32[5, 10]> {
  %y = elem.exp %x
  func.return %y : !graph.tensor<f32[5, 10]>
}
schedule.nest "y" {
  schedule.parallel [i, j]
  // expected-error@+1 {{a team shares out vectorised reductions of one axis, directly in a nest that rereads nothing}}
  schedule.launch warps 2 team 2
}
