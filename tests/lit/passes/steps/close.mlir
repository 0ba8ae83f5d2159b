// RUN: toroid-opt %s --split-input-file --verify-diagnostics -p graph-to-loop,inline-producers,apply-schedule | FileCheck %s

// CHECK-LABEL: @main
// CHECK: loop.nest scheduled (i < 5 grid, j < 10 serial)
// CHECK: loop.load %x[i, j]
// CHECK: elem.exp
// CHECK: loop.store {{.*}}[i, j]
func.func @main(%x: !graph.tensor<f32[5, 10]>) -> !graph.tensor<f32[5, 10]> {
  %y = elem.exp %x
  func.return %y : !graph.tensor<f32[5, 10]>
}
schedule.nest "y" {
  schedule.parallel [i]
  schedule.close
}

// -----

// Refused: nothing is open afterwards.
func.func @main(%x: !graph.tensor<f32[5, 10]>) -> !graph.tensor<f32[5, 10]> {
  %y = elem.exp %x
  func.return %y : !graph.tensor<f32[5, 10]>
}
schedule.nest "y" {
  schedule.close
  // expected-error@+1 {{j is serial already}}
  schedule.vectorize j lanes 4
}
