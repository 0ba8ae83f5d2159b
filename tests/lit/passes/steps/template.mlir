// RUN: toroid-opt %s --split-input-file --verify-diagnostics --gpu sm_90 -p graph-to-loop,tile-triton | FileCheck %s

// CHECK-LABEL: kernel.func
// CHECK: kernel.atomic {{.*}} kind add
func.func @main(%x: !graph.tensor<f32[8]>, %u: !graph.tensor<f32[64]>, %at: !graph.tensor<i64[64]>) -> !graph.tensor<f32[8]> {
  %y = graph.scatter %x, %u, %at dims [-1] kind add : f32[8]
  func.return %y : !graph.tensor<f32[8]>
}
schedule.nest "y" {
  schedule.template "pointwise" with "GpuTile(shape=(64,), warps=1, stages=1)"
}

// -----

// Refused: the template has no such configuration.
func.func @main(%x: !graph.tensor<f32[8]>, %u: !graph.tensor<f32[64]>, %at: !graph.tensor<i64[64]>) -> !graph.tensor<f32[8]> {
  %y = graph.scatter %x, %u, %at dims [-1] kind add : f32[8]
  func.return %y : !graph.tensor<f32[8]>
}
schedule.nest "y" {
  // expected-error@+1 {{no template offers that for this nest; they offer "pointwise" with}}
  schedule.template "pointwise" with "wider"
}

// -----

// Refused: a template takes the nest as it is.
func.func @main(%x: !graph.tensor<f32[64]>) -> !graph.tensor<f32[64]> {
  %y = elem.exp %x
  func.return %y : !graph.tensor<f32[64]>
}
schedule.nest "y" {
  schedule.split i by 8 into [a, b]
  // expected-error@+1 {{it must come before the steps on this nest's own loops}}
  schedule.template "pointwise" with "wider"
}
