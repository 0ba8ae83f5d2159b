// RUN: toroid-opt %s --split-input-file --verify-diagnostics

func.func @main(%x: !graph.tensor<f32[4, 8]>) {
  // expected-error@+1 {{%z is not defined here}}
  %y = elem.exp %z
  func.return
}

// -----

func.func @main(%x: !graph.tensor<f32[4, 8]>) {
  // expected-error@+1 {{graph.nothing is not registered}}
  %y = graph.nothing %x
  func.return
}

// -----

func.func @main(%x: !graph.tensor<f32[4, 8]>) {
  // expected-error@+1 {{expected an element type}}
  %y = graph.copy %x : float[4, 8]
  func.return
}

// -----

func.func @main(%x: !graph.tensor<f32[4, 8]>) {
  // expected-error@+1 {{expected 2 strides, found 1}}
  %y = graph.copy %x : f32[4, 8] strides [1]
  func.return
}

// -----

func.func @main(%x: !graph.tensor<f32[4, 8]>) {
  // expected-error@+1 {{can't be negative}}
  %y = graph.iota dim 0 : i64[-3]
  func.return
}

// -----

func.func @main(%x: !graph.tensor<f32[4, 8]>) {
  // expected-error@+1 {{at most 2**56 elements}}
  %y = graph.iota dim 0 : i64[4294967296, 4294967296]
  func.return
}

// -----

func.func @main(%x: !graph.tensor<f32[4, 8]>) {
  // expected-error@+1 {{must be positive}}
  %y = graph.iota dim 0 : i64[4 floordiv 0]
  func.return
}

// -----

func.func @main(%x: !graph.tensor<f32[4, 8]>) {
  // expected-error@+1 {{must fit in 64 bits}}
  %y = graph.size 99999999999999999999 : i64[]
  func.return
}

// -----

func.func @main(%x: !graph.tensor<f32[4, 8]>) {
  // expected-error@+1 {{expected the name of an axis or a size}}
  %y = graph.iota dim 0 : i64[mod]
  func.return
}

// -----

func.func @main(%x: !graph.tensor<f32[4, 8]>) {
  // expected-error@+1 {{300 is not a value of u8}}
  %y = elem.constant 300 : u8[4]
  func.return
}

// -----

func.func @main(%x: !graph.tensor<f32[4, 8]>) {
  // expected-error@+1 {{0.5 is not a value of i32}}
  %y = elem.constant 0.5 : i32[4]
  func.return
}

// -----

func.func @main(%x: !graph.tensor<f32[4, 8]>) {
  // expected-error@+1 {{a tile has up to 3 dimensions}}
  %y = elem.constant 1.0 : f32<0>
  func.return
}

// -----

func.func @main(%x: !graph.tensor<f32[4, 8]>) {
  // expected-error@+1 {{hexadecimal digits}}
  %y = graph.literal "xyz" : u8[1]
  func.return
}

// -----

func.func @main(%x: !graph.tensor<f32[4, 8]>) {
  // expected-error@+1 {{expected one of <, <=, > and >=}}
  host.require (1 + 1)
  func.return
}

// -----

// expected-error@+1 {{no func.func named main}}
func.func @other() {
  func.return
}

// -----

// expected-error@+1 {{main must be one block}}
func.func private @main()

// -----

// expected-error@+1 {{an argument is a tensor, a buffer or a size}}
func.func @main(%x: f32) {
  func.return
}

// -----

// expected-error@+1 {{the name n is not defined here}}
func.func @main(%x: !graph.tensor<f32[2*n]>) {
  func.return
}

// -----

func.func @main(%x: !graph.tensor<f32[2]>) -> !graph.tensor<f32[3]> {
  // expected-error@+1 {{same types as the function output}}
  func.return %x : !graph.tensor<f32[2]>
}

// -----

// expected-error@+1 {{an argument that does not exist}}
func.func @main(%x: !graph.tensor<f32[2]>) -> (!graph.tensor<f32[2]> {toroid.overwrites = 1}) {
  func.return %x : !graph.tensor<f32[2]>
}
