// RUN: toroid-opt %s > %t.first
// RUN: toroid-opt %t.first --print-op-generic --print-debuginfo | toroid-opt > %t.second
// RUN: diff %t.first %t.second
// RUN: FileCheck %s < %t.first
// RUN: toroid-run %s --size n=9 | FileCheck %s --check-prefix RUNS
// RUNS-NOT: DIFFERS
// RUNS: time:

func.func @main(%x: !graph.tensor<f32[n, 8] strides [1, n]>, %ids: !graph.tensor<i64[2, 8]>) -> (!graph.tensor<f32[2, 2]>, !graph.tensor<i64[n]>, !graph.tensor<f32[4]>) {
  // CHECK: elem.constant -0.0 : f32[n, 8]
  %zero = elem.constant -0.0 : f32[n, 8]
  // CHECK: elem.constant 1.0e-07 : f64[]
  %tiny = elem.constant 1.0e-7 : f64[]
  // CHECK: elem.add %x, %zero : f32[n, 8] attributes {note = "kept"}
  %sum = elem.add %x, %zero attributes {note = "kept"}
  // CHECK: graph.pad %sum low [1, 0] value -inf : f32[n + 2, 8]
  %padded = graph.pad %sum low [1, 0] value -inf : f32[2 + n, 8]
  %windows = graph.window %padded dims [0] step [1] dilation [1] : f32[n, 8, 3]
  %pooled = graph.reduce %windows kind max dims [2] : f32[n, 8]
  %top, %where = graph.reduce %pooled kind argmax dims [1] : f32[n], i64[n]
  // CHECK: graph.slice %pooled start [n - 1, 0] step [-2, 1] : f32[(n + 1) floordiv 2, 8]
  %odd = graph.slice %pooled start [n - 1, 0] step [-2, 1] : f32[(n + 1) floordiv 2, 8]
  %rows = graph.gather %odd, %ids dims [-1, 1] : f32[2, 8]
  %totals = graph.scan %rows kind add dim 1 : f32[2, 8]
  %columns = graph.transpose %rows dims [1, 0] : f32[8, 2]
  %product = graph.matmul %totals, %columns : f32[2, 2]
  %positions = graph.iota dim 0 : i64[n]
  %count = graph.size 2*n : i64[]
  %counts = graph.broadcast %count dims [] : i64[n]
  %a = elem.mul %positions, %counts
  %b = elem.add %a, %where
  // CHECK: graph.literal "0000803f00000040" : f32[2]
  %pair = graph.literal "0000803f 00000040" : f32[2]
  %twice = graph.concat %pair, %pair dim 0 : f32[4]
  func.return %product, %b, %twice : !graph.tensor<f32[2, 2]>, !graph.tensor<i64[n]>, !graph.tensor<f32[4]>
}
