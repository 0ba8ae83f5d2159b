// RUN: toroid-opt %s --split-input-file --verify-diagnostics

func.func @main(%x: !graph.tensor<f32[4, 8]>) {
  // expected-error@+1 {{expected 2 operands, found 1}}
  %y = elem.add %x
  func.return
}

// -----

func.func @main(%x: !graph.tensor<f32[4, 8]>, %i: !graph.tensor<i32[4, 8]>) {
  // expected-error@+1 {{expected the operands to be i32[4, 8], i32[4, 8], found f32[4, 8], i32[4, 8]}}
  %y = elem.add %x, %i
  func.return
}

// -----

func.func @main(%x: !graph.tensor<f32[4, 8]>) {
  // expected-error@+1 {{expected the operands to be f32[8, 4]}}
  %y = elem.exp %x : f32[8, 4]
  func.return
}

// -----

func.func @main(%x: !graph.tensor<f32[4, 8]>, %i: !graph.tensor<i32[4, 8]>) {
  // expected-error@+1 {{does not take i32}}
  %y = elem.exp %i
  func.return
}

// -----

func.func @main(%x: !graph.tensor<f32[4, 8]>) {
  // expected-error@+1 {{expected a result of bool, found f32}}
  %y = elem.lt %x, %x : f32[4, 8]
  func.return
}

// -----

func.func @main(%x: !graph.tensor<f32[4, 8]>) {
  // expected-error@+1 {{can't reinterpret f32 as i64}}
  %y = elem.bitcast %x : i64[4, 8]
  func.return
}

// -----

func.func @main(%x: !graph.tensor<f32[4, 8]>) {
  // expected-error@+1 {{can't stand in main}}
  %y = elem.constant 1.0 : f32
  func.return
}

// -----

func.func @main(%x: !graph.tensor<f32[4, 8]>) {
  // expected-error@+1 {{elements can't overlap}}
  %y = elem.neg %x : f32[4, 8] strides [1, 1]
  func.return
}

// -----

func.func @main(%x: !graph.tensor<f32[4, 8]>) {
  // expected-error@+1 {{the name m is not defined here}}
  %y = graph.iota dim 0 : i64[m]
  func.return
}

// -----

func.func @main(%x: !graph.tensor<f32[4, 8]>) {
  // expected-error@+1 {{the result must be i64}}
  %y = graph.iota dim 0 : f32[4]
  func.return
}

// -----

func.func @main(%x: !graph.tensor<f32[4, 8]>) {
  // expected-error@+1 {{expected f32, found f64}}
  %y = graph.copy %x : f64[4, 8]
  func.return
}

// -----

func.func @main(%x: !graph.tensor<f32[4, 8]>) {
  // expected-error@+1 {{the sizes don't fit, from f32[4, 8] to f32[33]}}
  %y = graph.reshape %x : f32[33]
  func.return
}

// -----

func.func @main(%x: !graph.tensor<f32[4, 8]>) {
  // expected-error@+1 {{the sizes don't fit}}
  %y = graph.broadcast %x dims [0, 1] : f32[4, 9]
  func.return
}

// -----

func.func @main(%x: !graph.tensor<f32[4, 8]>) {
  // expected-error@+1 {{must be distinct dimensions below 2}}
  %y = graph.transpose %x dims [0, 0] : f32[4, 4]
  func.return
}

// -----

func.func @main(%x: !graph.tensor<f32[4, 8]>) {
  // expected-error@+1 {{expected a result of shape [8, 4], found [4, 8]}}
  %y = graph.transpose %x dims [1, 0] : f32[4, 8]
  func.return
}

// -----

func.func @main(%x: !graph.tensor<f32[4, 8]>) {
  // expected-error@+1 {{the sizes don't fit}}
  %y = graph.slice %x start [0, 2] step [1, 3] : f32[4, 3]
  func.return
}

// -----

func.func @main(%x: !graph.tensor<f32[4, 8]>) {
  // expected-error@+1 {{expected 2 starts, found 1}}
  %y = graph.slice %x start [0] step [1, 1] : f32[4, 8]
  func.return
}

// -----

func.func @main(%x: !graph.tensor<f32[4, 8]>, %i: !graph.tensor<i32[4, 8]>) {
  // expected-error@+1 {{nan is not a value of i32}}
  %y = graph.pad %i low [0, 0] value nan : i32[4, 9]
  func.return
}

// -----

func.func @main(%x: !graph.tensor<f32[4, 8]>) {
  // expected-error@+1 {{the sizes don't fit}}
  %y = graph.concat %x, %x dim 0 : f32[9, 8]
  func.return
}

// -----

func.func @main(%x: !graph.tensor<f32[4, 8]>) {
  // expected-error@+1 {{the sizes don't fit}}
  %y = graph.window %x dims [1] step [2] dilation [1] : f32[4, 4, 3]
  func.return
}

// -----

func.func @main(%x: !graph.tensor<f32[4, 8]>) {
  // expected-error@+1 {{must be positive}}
  %y = graph.window %x dims [1] step [0] dilation [1] : f32[4, 4, 3]
  func.return
}

// -----

func.func @main(%x: !graph.tensor<f32[4, 8]>, %i: !graph.tensor<i32[4, 8]>) {
  // expected-error@+1 {{indices must be i64}}
  %y = graph.gather %x, %i dims [-1, 1] : f32[4, 8]
  func.return
}

// -----

func.func @main(%x: !graph.tensor<f32[4, 8]>) {
  // expected-error@+1 {{unknown kind 'mean'}}
  %y = graph.reduce %x kind mean dims [1] : f32[4]
  func.return
}

// -----

func.func @main(%x: !graph.tensor<f32[4, 8]>) {
  // expected-error@+1 {{reduces exactly one dimension}}
  %y, %z = graph.reduce %x kind argmax dims [0, 1] : f32[], i64[]
  func.return
}

// -----

func.func @main(%x: !graph.tensor<f32[4, 8]>) {
  // expected-error@+1 {{expected results of f32, i64}}
  %y = graph.reduce %x kind argmax dims [0] : f32[8]
  func.return
}

// -----

func.func @main(%x: !graph.tensor<f32[4, 8]>) {
  // expected-error@+1 {{can't multiply [4, 8] by [4, 8]}}
  %y = graph.matmul %x, %x : f32[4, 8]
  func.return
}

// -----

func.func @main(%x: !graph.tensor<f32[4, 8]>) {
  // expected-error@+1 {{expected 4 bytes, found 1}}
  %y = graph.literal "00" : f32[1]
  func.return
}

// -----

func.func @main(%x: !graph.tensor<f32[4, 8]>) {
  // expected-error@+1 {{a bool is 00 or 01}}
  %y = graph.literal "02" : bool[1]
  func.return
}

// -----

func.func @main(%x: !graph.tensor<f32[4, 8]>) {
  // expected-error@+1 {{namespace.operator.overload}}
  %y = graph.extern %x "print(1)" : f32[4]
  func.return
}

// -----

func.func @main(%x: !graph.tensor<f32[4, 8]>) {
  // expected-error@+1 {{can't pass open(1)}}
  %y = graph.extern %x "aten.sin.default(open(1))" : f32[4]
  func.return
}

// -----

func.func @main(%x: !graph.tensor<f32[4, 8]>) {
  // expected-error@+1 {{an operand that is missing}}
  %y = graph.extern %x "aten.sin.default(operands[1])" : f32[4]
  func.return
}

// -----

func.func @main(%x: !graph.tensor<f32[4]>) {
  // expected-error@+1 {{an alias can only be returned}}
  %y = graph.alias %x offset 0 : f32[2]
  %z = elem.neg %y
  func.return
}
