// RUN: toroid-opt %s --machine haswell --split-input-file --verify-diagnostics -p graph-to-loop,inline-producers,apply-schedule | FileCheck %s

// The right operand is packed in pairs of terms, and the left is staged in the instruction's type.
// CHECK-LABEL: @main
// CHECK: i8[2, 6, 8, 2]
// CHECK: loop.local : i16[12]
// CHECK: dot 2 using vpmaddwd256
func.func @main(%a: !graph.tensor<i8[5, 12]>, %b: !graph.tensor<i8[12, 10]>) -> !graph.tensor<i32[5, 10]> {
  %left = elem.cast %a : i32[5, 12]
  %right = elem.cast %b : i32[12, 10]
  %y = graph.matmul %left, %right : i32[5, 10]
  func.return %y : !graph.tensor<i32[5, 10]>
}
schedule.nest "y" {
  schedule.pack k columns 8 depth 2
  schedule.stage lhs at i layout [k] type i16 as wide
  schedule.vectorize j lanes 8
  schedule.use vpmaddwd256 for k
}

// -----

// Refused: the operands would lose bits.
func.func @main(%a: !graph.tensor<i32[5, 12]>, %b: !graph.tensor<i32[12, 10]>) -> !graph.tensor<i32[5, 10]> {
  %y = graph.matmul %a, %b : i32[5, 10]
  func.return %y : !graph.tensor<i32[5, 10]>
}
schedule.nest "y" {
  schedule.vectorize j lanes 8
  // expected-error@+1 {{vpmaddwd256 multiplies i16 by i16 into i32, and not i32 by i32 into i32}}
  schedule.use vpmaddwd256 for k
}

// -----

// Refused: so would a narrower local.
func.func @main(%a: !graph.tensor<i32[5, 12]>, %b: !graph.tensor<i32[12, 10]>) -> !graph.tensor<i32[5, 10]> {
  %y = graph.matmul %a, %b : i32[5, 10]
  func.return %y : !graph.tensor<i32[5, 10]>
}
schedule.nest "y" {
  // expected-error@+1 {{the type must lie between i32 and i32}}
  schedule.stage lhs at i layout [k] type i16 as wide
}

// -----

// Refused: the tile is narrower than the instruction.
func.func @main(%a: !graph.tensor<i16[5, 12]>, %b: !graph.tensor<i16[12, 10]>) -> !graph.tensor<i32[5, 10]> {
  %left = elem.cast %a : i32[5, 12]
  %right = elem.cast %b : i32[12, 10]
  %y = graph.matmul %left, %right : i32[5, 10]
  func.return %y : !graph.tensor<i32[5, 10]>
}
schedule.nest "y" {
  schedule.vectorize j lanes 4
  // expected-error@+1 {{vpmaddwd256 takes 1 by 8 sums, which must divide the tile's 1 by 4}}
  schedule.use vpmaddwd256 for k
}
