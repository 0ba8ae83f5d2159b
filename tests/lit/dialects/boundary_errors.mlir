// RUN: toroid-opt %s --split-input-file --verify-diagnostics

func.func @main(%x: !graph.tensor<f32[8]>) {
  // expected-error@+1 {{each result needs its own wait}}
  %p = graph.collective %x "_c10d_functional.all_reduce.default(operands[0], 'sum', '0')" : f32[8]
  func.return
}

// -----

func.func @main(%x: !graph.tensor<f32[8]>) {
  // expected-error@+1 {{expected a collective's result}}
  %p = graph.wait %x : f32[8]
  func.return
}

// -----

func.func @main(%x: !graph.tensor<f32[8]>) {
  // expected-error@+1 {{the flags are nan and print}}
  graph.inspect %x "x" flags [shout]
  func.return
}

// -----

func.func @main(%x: !graph.tensor<f32[8]>) {
  // expected-error@+1 {{is in no file}}
  %w = graph.literal weight "w0" : f32[8]
  func.return
}

// -----

func.func @main(%x: !graph.tensor<f32[8]>) {
  // expected-error@+1 {{there is no such file}}
  %w = graph.literal weight "w0" in "missing.safetensors" : f32[8]
  func.return
}

// -----

func.func @main(%x: !graph.tensor<f32[8]>) {
  // expected-error@+1 {{writes an operand that is missing}}
  %y = kernel.foreign %x writes [1] source "def f(): pass" : f32[8]
  func.return
}

// -----

func.func @main(%x: !graph.tensor<f32[8]>) {
  // expected-error@+1 {{can't read the source}}
  %y = kernel.foreign %x writes [0] source "def" : f32[8]
  func.return
}

// -----

func.func @main(%x: !graph.tensor<f32[8]>) {
  // expected-error@+1 {{must end with a function}}
  %y = kernel.foreign %x writes [0] source "x = 1" : f32[8]
  func.return
}
