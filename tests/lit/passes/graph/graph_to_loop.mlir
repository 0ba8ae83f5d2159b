// RUN: toroid-opt %s --split-input-file -p graph-to-loop | FileCheck %s

// CHECK-LABEL: @main
// CHECK-NOT: host.require
// CHECK: loop.nest (i < 12)
// CHECK-NEXT: loop.load %x[i floordiv 4, 0, i mod 4]
func.func @main(%x: !graph.tensor<f32[3, 1, 4]>) -> !graph.tensor<f32[12]> {
  %y = graph.reshape %x : f32[12]
  func.return %y : !graph.tensor<f32[12]>
}

// -----

// What the sizes leave open is checked at the call. Padding becomes a mask.
// CHECK-LABEL: @main
// CHECK: host.require (n >= 1, n >= 5)
// CHECK: loop.if (i >= 2, i < 7)
func.func @main(%x: !graph.tensor<f32[n]>) -> !graph.tensor<f32[9]> {
  %a = graph.slice %x start [0] step [1] : f32[5]
  %b = graph.pad %a low [2] value 0.0 : f32[9]
  func.return %b : !graph.tensor<f32[9]>
}

// -----

// CHECK-LABEL: @main
// CHECK: loop.contract (k < 8) rows [i] columns [j]
// CHECK: elem.cast %{{.*}} : f32
// CHECK: loop.check_divisor
func.func @main(%a: !graph.tensor<bf16[4, 8]>, %b: !graph.tensor<bf16[8, 2]>, %n: !graph.tensor<i32[3]>) -> (!graph.tensor<bf16[4, 2]>, !graph.tensor<i32[3]>) {
  %c = graph.matmul %a, %b : bf16[4, 2]
  %d = elem.mod %n, %n
  func.return %c, %d : !graph.tensor<bf16[4, 2]>, !graph.tensor<i32[3]>
}
