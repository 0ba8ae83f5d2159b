// RUN: toroid-opt %s --split-input-file -p chain-scatters,dce --check-each | FileCheck %s

// CHECK-LABEL: @main
// CHECK: %[[A:.*]] = graph.scatter %zeros, %u, %i
// CHECK-NEXT: %[[B:.*]] = graph.scatter %[[A]], %v, %j
// CHECK-NEXT: %[[C:.*]] = graph.scatter %[[B]], %u, %j
// CHECK-NEXT: func.return %[[C]]
func.func @main(%u: !graph.tensor<f32[5]>, %v: !graph.tensor<f32[5]>, %i: !graph.tensor<i64[5]>, %j: !graph.tensor<i64[5]>) -> !graph.tensor<f32[8]> {
  %zeros = elem.constant 0.0 : f32[8]
  %a = graph.scatter %zeros, %u, %i dims [-1] kind add : f32[8]
  %b = graph.scatter %zeros, %v, %j dims [-1] kind add : f32[8]
  %c = graph.scatter %zeros, %u, %j dims [-1] kind add : f32[8]
  %both = elem.add %a, %b
  %all = elem.add %c, %both
  func.return %all : !graph.tensor<f32[8]>
}

// -----

// Must not fire: a base that is any tensor, a base of ones, updates that set, and a scatter with another user.
// CHECK-LABEL: @main
// CHECK-COUNT-5: elem.add
func.func @main(%x: !graph.tensor<f32[8]>, %u: !graph.tensor<f32[5]>, %i: !graph.tensor<i64[5]>) -> (!graph.tensor<f32[8]>, !graph.tensor<f32[8]>, !graph.tensor<f32[8]>, !graph.tensor<f32[8]>) {
  %zeros = elem.constant 0.0 : f32[8]
  %ones = elem.constant 1.0 : f32[8]
  %a = graph.scatter %zeros, %u, %i dims [-1] kind add : f32[8]
  %onto_any = elem.add %x, %a
  %b = graph.scatter %zeros, %u, %i dims [-1] kind add : f32[8]
  %c = graph.scatter %ones, %u, %i dims [-1] kind add : f32[8]
  %onto_ones = elem.add %b, %c
  %d = graph.scatter %zeros, %u, %i dims [-1] kind add : f32[8]
  %e = graph.scatter %zeros, %u, %i dims [-1] kind set : f32[8]
  %with_set = elem.add %d, %e
  %f = graph.scatter %zeros, %u, %i dims [-1] kind add : f32[8]
  %g = graph.scatter %zeros, %u, %i dims [-1] kind add : f32[8]
  %both = elem.add %f, %g
  %shared = elem.add %both, %g
  func.return %onto_any, %onto_ones, %with_set, %shared : !graph.tensor<f32[8]>, !graph.tensor<f32[8]>, !graph.tensor<f32[8]>, !graph.tensor<f32[8]>
}
