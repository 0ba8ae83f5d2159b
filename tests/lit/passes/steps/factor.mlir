// RUN: toroid-opt %s --split-input-file --verify-diagnostics -p graph-to-loop,inline-producers,apply-schedule | FileCheck %s

// CHECK-LABEL: @main
// CHECK: loop.nest scheduled (a < 3, b < n, c < 4)
// CHECK: loop.load %x[
func.func @main(%x: !graph.tensor<f32[n, 12]>) -> !graph.tensor<f32[n, 12]> {
  %y = elem.exp %x
  func.return %y : !graph.tensor<f32[n, 12]>
}
schedule.nest "y" {
  schedule.merge [i, j] into cell
  schedule.factor cell as [3, n, 4] into [a, b, c]
}

// -----

// Refused: some points would be lost.
func.func @main(%x: !graph.tensor<f32[n, 12]>) -> !graph.tensor<f32[n, 12]> {
  %y = elem.exp %x
  func.return %y : !graph.tensor<f32[n, 12]>
}
schedule.nest "y" {
  // expected-error@+1 {{the extents multiply to 10, and not to 12}}
  schedule.factor j as [2, 5] into [a, b]
}

// -----

// Refused: the product is right, but no extent can be negative.
func.func @main(%x: !graph.tensor<f32[n, 12]>) -> !graph.tensor<f32[n, 12]> {
  %y = elem.exp %x
  func.return %y : !graph.tensor<f32[n, 12]>
}
schedule.nest "y" {
  // expected-error@+1 {{-3 is not a size}}
  schedule.factor j as [-3, -4] into [a, b]
}

// -----

// Refused: there is no such size.
func.func @main(%x: !graph.tensor<f32[n, 12]>) -> !graph.tensor<f32[n, 12]> {
  %y = elem.exp %x
  func.return %y : !graph.tensor<f32[n, 12]>
}
schedule.nest "y" {
  // expected-error@+1 {{m is not a size}}
  schedule.factor i as [m, 1] into [a, b]
}

// -----

// Refused: a scan needs its axis whole.
func.func @main(%x: !graph.tensor<f32[n, 12]>) -> !graph.tensor<f32[n, 12]> {
  %y = graph.scan %x kind add dim 1 : f32[n, 12]
  func.return %y : !graph.tensor<f32[n, 12]>
}
schedule.nest "y" {
  // expected-error@+1 {{needs its one axis whole}}
  schedule.factor j as [3, 4] into [a, b]
}
