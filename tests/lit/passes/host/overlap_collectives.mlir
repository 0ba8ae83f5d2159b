// RUN: toroid-opt %s --split-input-file --machine avx2 --load %S/Inputs/one_rank.py -p overlap-collectives | FileCheck %s

// CHECK-LABEL: @main
// CHECK-NEXT: %first = graph.collective %y
// CHECK-NEXT: %n = elem.neg %y
// CHECK-NEXT: %second = graph.collective %n
// CHECK-NEXT: elem.exp %x
// CHECK-NEXT: graph.wait %first
// CHECK-NEXT: graph.wait %second
func.func @main(%x: !graph.tensor<f32[8]>, %y: !graph.tensor<f32[8]>) -> (!graph.tensor<f32[8]>, !graph.tensor<f32[8]>, !graph.tensor<f32[8]>) {
  %e = elem.exp %x
  %first = graph.collective %y "_c10d_functional.all_reduce.default(operands[0], 'sum', '0')" : f32[8]
  %a = graph.wait %first, %y : f32[8]
  %n = elem.neg %y
  %second = graph.collective %n "_c10d_functional.all_reduce.default(operands[0], 'sum', '0')" : f32[8]
  %b = graph.wait %second, %n : f32[8]
  func.return %e, %a, %b : !graph.tensor<f32[8]>, !graph.tensor<f32[8]>, !graph.tensor<f32[8]>
}

// -----

// Must not fire: the operand is about to be overwritten.
// CHECK-LABEL: @main
// CHECK: graph.wait
// CHECK-NEXT: elem.neg
func.func @main(%x: !graph.tensor<f32[8]>) -> (!graph.tensor<f32[8]>, !graph.tensor<f32[8]> {toroid.overwrites = 0}) {
  %pending = graph.collective %x "_c10d_functional.all_reduce.default(operands[0], 'sum', '0')" : f32[8]
  %a = graph.wait %pending, %x : f32[8]
  %n = elem.neg %x
  func.return %a, %n : !graph.tensor<f32[8]>, !graph.tensor<f32[8]>
}
