// RUN: toroid-opt %s --split-input-file -p fold,dce | FileCheck %s

// CHECK-LABEL: @main
// CHECK-NEXT: %[[C:.*]] = elem.constant 4.0 : f32[4]
// CHECK-NEXT: func.return %[[C]]
func.func @main() -> !graph.tensor<f32[4]> {
  %two = elem.constant 2.0 : f32[]
  %wide = graph.broadcast %two dims [] : f32[4]
  %four = elem.mul %wide, %wide
  func.return %four : !graph.tensor<f32[4]>
}

// -----

// Views that cancel, and a factor of one.
// CHECK-LABEL: @main
// CHECK-NEXT: elem.exp %x
func.func @main(%x: !graph.tensor<f32[2, 3]>) -> !graph.tensor<f32[2, 3]> {
  %a = graph.transpose %x dims [1, 0] : f32[3, 2]
  %b = graph.transpose %a dims [1, 0] : f32[2, 3]
  %c = graph.reshape %b : f32[6]
  %d = graph.reshape %c : f32[2, 3]
  %one = elem.constant 1.0 : f32[2, 3]
  %e = elem.mul %one, %d
  %f = elem.exp %e
  func.return %f : !graph.tensor<f32[2, 3]>
}

// -----

// The producer takes over the strides of a copy.
// CHECK-LABEL: @main
// CHECK-NEXT: elem.exp %x : f32[2, 3] strides [1, 2]
// CHECK-NEXT: func.return
func.func @main(%x: !graph.tensor<f32[2, 3]>) -> !graph.tensor<f32[2, 3] strides [1, 2]> {
  %a = elem.exp %x
  %b = graph.copy %a : f32[2, 3] strides [1, 2]
  func.return %b : !graph.tensor<f32[2, 3] strides [1, 2]>
}

// -----

// Must not fire: -0.0 + 0.0 is not -0.0, NaN * 0 is not 0, and a division by zero must still raise.
// CHECK-LABEL: @main
// CHECK: elem.add
// CHECK: elem.mul
// CHECK: elem.div
func.func @main(%x: !graph.tensor<f32[4]>) -> (!graph.tensor<f32[4]>, !graph.tensor<i32[]>) {
  %zero = elem.constant 0.0 : f32[4]
  %a = elem.add %x, %zero
  %b = elem.mul %a, %zero
  %none = elem.constant 0 : i32[]
  %c = elem.div %none, %none
  func.return %b, %c : !graph.tensor<f32[4]>, !graph.tensor<i32[]>
}

// -----

// Must not fire: without the copy, the result would share the argument's memory.
// CHECK-LABEL: @main
// CHECK-NEXT: graph.copy
func.func @main(%x: !graph.tensor<f32[4]>) -> !graph.tensor<f32[2]> {
  %a = graph.copy %x : f32[4]
  %b = graph.alias %a offset 1 : f32[2]
  func.return %b : !graph.tensor<f32[2]>
}
