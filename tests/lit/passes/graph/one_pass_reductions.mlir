// RUN: toroid-opt %s --split-input-file --size n=16 -p one-pass-reductions | FileCheck %s

// CHECK-LABEL: @main
// CHECK: graph.reduce %x, %{{.*}} kind softmax dims [1]
// CHECK-NOT: elem.exp
func.func @main(%x: !graph.tensor<f32[n, 4096]>) -> !graph.tensor<f32[n]> attributes {toroid.hints = {n = 4096}} {
  %m = graph.reduce %x kind max dims [1] : f32[n]
  %wide = graph.broadcast %m dims [0] : f32[n, 4096]
  %d = elem.sub %x, %wide
  %e = elem.exp %d
  %y = graph.reduce %e kind add dims [1] : f32[n]
  func.return %y : !graph.tensor<f32[n]>
}

// -----

// CHECK-LABEL: @main
// CHECK-NOT: kind add
// CHECK: kind welford dims [1]
func.func @main(%x: !graph.tensor<f32[n, 4096]>) -> !graph.tensor<f32[n]> attributes {toroid.hints = {n = 512}} {
  %s = graph.reduce %x kind add dims [1] : f32[n]
  %n = elem.constant 4096.0 : f32[n]
  %mean = elem.div %s, %n
  %wide = graph.broadcast %mean dims [0] : f32[n, 4096]
  %d = elem.sub %x, %wide
  %q = elem.mul %d, %d
  %y = graph.reduce %q kind add dims [1] : f32[n]
  func.return %y : !graph.tensor<f32[n]>
}

// -----

// Must not fire: the row fits in registers.
// CHECK-LABEL: @main
// CHECK: kind max
// CHECK: kind add
func.func @main(%x: !graph.tensor<f32[n, 512]>) -> !graph.tensor<f32[n]> attributes {toroid.hints = {n = 512}} {
  %m = graph.reduce %x kind max dims [1] : f32[n]
  %wide = graph.broadcast %m dims [0] : f32[n, 512]
  %d = elem.sub %x, %wide
  %e = elem.exp %d
  %y = graph.reduce %e kind add dims [1] : f32[n]
  func.return %y : !graph.tensor<f32[n]>
}

// -----

// Must not fire: the maxima are spread along the other dimension.
// CHECK-LABEL: @main
// CHECK: kind max
// CHECK: kind add
func.func @main(%x: !graph.tensor<f32[n, n]>) -> !graph.tensor<f32[n]> attributes {toroid.hints = {n = 4096}} {
  %m = graph.reduce %x kind max dims [1] : f32[n]
  %wide = graph.broadcast %m dims [1] : f32[n, n]
  %d = elem.sub %x, %wide
  %e = elem.exp %d
  %y = graph.reduce %e kind add dims [1] : f32[n]
  func.return %y : !graph.tensor<f32[n]>
}

// -----

// Must not fire: the centre is not the mean.
// CHECK-LABEL: @main
// CHECK: kind add
// CHECK: kind add
func.func @main(%x: !graph.tensor<f32[n, 4096]>) -> !graph.tensor<f32[n]> attributes {toroid.hints = {n = 512}} {
  %s = graph.reduce %x kind add dims [1] : f32[n]
  %n = elem.constant 4095.0 : f32[n]
  %mean = elem.div %s, %n
  %wide = graph.broadcast %mean dims [0] : f32[n, 4096]
  %d = elem.sub %x, %wide
  %q = elem.mul %d, %d
  %y = graph.reduce %q kind add dims [1] : f32[n]
  func.return %y : !graph.tensor<f32[n]>
}

// -----

// Must not fire: between two products, the step `online` takes the second product in the same pass too.
// CHECK-LABEL: @main
// CHECK-NOT: kind softmax
func.func @main(%q: !graph.tensor<f32[n, 4]>, %k: !graph.tensor<f32[4, 4096]>, %v: !graph.tensor<f32[4096, 4]>) -> (!graph.tensor<f32[n, 4]>, !graph.tensor<f32[n]>) attributes {toroid.hints = {n = 4096}} {
  %x = graph.matmul %q, %k : f32[n, 4096]
  %m = graph.reduce %x kind max dims [1] : f32[n]
  %wide = graph.broadcast %m dims [0] : f32[n, 4096]
  %d = elem.sub %x, %wide
  %e = elem.exp %d
  %sum = graph.reduce %e kind add dims [1] : f32[n]
  %y = graph.matmul %e, %v : f32[n, 4]
  func.return %y, %sum : !graph.tensor<f32[n, 4]>, !graph.tensor<f32[n]>
}
