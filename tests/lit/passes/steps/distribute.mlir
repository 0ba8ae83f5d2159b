// RUN: toroid-opt %s --split-input-file --verify-diagnostics -p graph-to-loop,inline-producers,apply-schedule | FileCheck %s

// CHECK-LABEL: @main
// CHECK: loop.for (group < 3) reduce [add]
// CHECK: loop.contract (term < 4)
// CHECK: loop.load %q[group, term, i]
// CHECK: loop.load %s[group, i]
// CHECK-NEXT: elem.mul
func.func @main(%a: !graph.tensor<f32[1, 12]>, %q: !graph.tensor<i8[3, 4, 10]>, %s: !graph.tensor<f32[3, 10]>) -> !graph.tensor<f32[1, 10]> {
  %levels = elem.cast %q : f32[3, 4, 10]
  %scales = graph.broadcast %s dims [0, 2] : f32[3, 4, 10]
  %scaled = elem.mul %levels, %scales
  %b = graph.reshape %scaled : f32[12, 10]
  %y = graph.matmul %a, %b : f32[1, 10]
  func.return %y : !graph.tensor<f32[1, 10]>
}
schedule.nest "y" {
  schedule.split j by 4 into [group, term]
  schedule.distribute group
}

// -----

// Refused: a piece of six terms has two scales.
func.func @main(%a: !graph.tensor<f32[1, 12]>, %q: !graph.tensor<i8[3, 4, 10]>, %s: !graph.tensor<f32[3, 10]>) -> !graph.tensor<f32[1, 10]> {
  %levels = elem.cast %q : f32[3, 4, 10]
  %scales = graph.broadcast %s dims [0, 2] : f32[3, 4, 10]
  %scaled = elem.mul %levels, %scales
  %b = graph.reshape %scaled : f32[12, 10]
  %y = graph.matmul %a, %b : f32[1, 10]
  func.return %y : !graph.tensor<f32[1, 10]>
}
schedule.nest "y" {
  schedule.split j by 6 into [group, term]
  // expected-error@+1 {{neither operand ends by multiplying with what is the same all along term}}
  schedule.distribute group
}
