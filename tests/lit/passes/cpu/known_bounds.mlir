// RUN: toroid-opt %s --split-input-file --machine avx2 -p cpu | FileCheck %s

// A modulo keeps an index in range, so it is not checked.
// CHECK-LABEL: kernel.func
// CHECK: kernel.index %{{.*}} as (k < 8) trusted
func.func @main(%x: !graph.tensor<f32[8]>, %ids: !graph.tensor<i64[]>) -> !graph.tensor<f32[]> {
  %limit = elem.constant 8 : i64[]
  %at = elem.mod %ids, %limit
  %y = graph.gather %x, %at dims [-1] : f32[]
  func.return %y : !graph.tensor<f32[]>
}

// -----

// Must not fire: this one does not.
// CHECK-LABEL: kernel.func
// CHECK: kernel.index %{{.*}} as (k < 8){{$}}
func.func @main(%x: !graph.tensor<f32[8]>, %ids: !graph.tensor<i64[]>) -> !graph.tensor<f32[]> {
  %limit = elem.constant 9 : i64[]
  %at = elem.mod %ids, %limit
  %y = graph.gather %x, %at dims [-1] : f32[]
  func.return %y : !graph.tensor<f32[]>
}
