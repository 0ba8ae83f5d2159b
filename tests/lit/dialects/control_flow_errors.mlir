// RUN: toroid-opt %s --split-input-file --verify-diagnostics

func.func @main(%x: !graph.tensor<f32[n]>, %c: !graph.tensor<i64[]>) {
  // expected-error@+1 {{there is no module named @f}}
  %y = graph.call %x callees [f] : f32[n]
  func.return
}

// -----

builtin.module @f {
  func.func @main(%x: !graph.tensor<f32[n]>) -> (!graph.tensor<f32[n]>) {
    %y = elem.exp %x
    func.return %y : !graph.tensor<f32[n]>
  }
}
func.func @main(%x: !graph.tensor<f32[n]>, %c: !graph.tensor<i64[]>) {
  // expected-error@+1 {{@f does not take these operands}}
  %y = graph.call %c callees [f] : f32[n]
  func.return
}

// -----

builtin.module @f {
  func.func @main(%x: !graph.tensor<f32[n]>) -> (!graph.tensor<f32[n]>) {
    %y = elem.exp %x
    func.return %y : !graph.tensor<f32[n]>
  }
}
func.func @main(%x: !graph.tensor<f32[n]>, %c: !graph.tensor<i64[]>) {
  // expected-error@+1 {{@f does not give these results}}
  %y = graph.call %x callees [f] : i64[n]
  func.return
}

// -----

builtin.module @f {
  func.func @main(%x: !graph.tensor<f32[n]>) -> (!graph.tensor<f32[n]> {toroid.overwrites = 0}) {
    %y = elem.exp %x
    func.return %y : !graph.tensor<f32[n]>
  }
}
func.func @main(%x: !graph.tensor<f32[n]>, %c: !graph.tensor<i64[]>) {
  // expected-error@+1 {{may not write to its arguments}}
  %y = graph.call %x callees [f] : f32[n]
  func.return
}

// -----

builtin.module @f {
  func.func @main(%x: !graph.tensor<f32[n]>) -> (!graph.tensor<f32[n]>) {
    %y = elem.exp %x
    func.return %y : !graph.tensor<f32[n]>
  }
}
func.func @main(%x: !graph.tensor<f32[n]>, %c: !graph.tensor<i64[]>) {
  // expected-error@+1 {{the first operand must be bool[]}}
  %y = graph.cond %c, %x callees [f, f] : f32[n]
  func.return
}

// -----

builtin.module @f {
  func.func @main(%x: !graph.tensor<f32[n]>) -> (!graph.tensor<f32[n]>) {
    %y = elem.exp %x
    func.return %y : !graph.tensor<f32[n]>
  }
}
func.func @main(%x: !graph.tensor<f32[n]>, %c: !graph.tensor<i64[]>) {
  // expected-error@+1 {{expected 2 callees}}
  %y = graph.while %x callees [f] : f32[n]
  func.return
}

// -----

builtin.module @f {
  func.func @main(%x: !graph.tensor<f32[n]>) -> (!graph.tensor<f32[n]>) {
    %y = elem.exp %x
    func.return %y : !graph.tensor<f32[n]>
  }
}
func.func @main(%x: !graph.tensor<f32[n]>, %c: !graph.tensor<i64[]>) {
  // expected-error@+1 {{at least one sliced operand}}
  %y = graph.for %x carried 1 sliced 0 callees [f] : f32[n]
  func.return
}

// -----

builtin.module @f {
  func.func @main(%x: !graph.tensor<f32[n]>) -> (!graph.tensor<f32[n]>) {
    %y = elem.exp %x
    func.return %y : !graph.tensor<f32[n]>
  }
}
func.func @main(%x: !graph.tensor<f32[n]>, %c: !graph.tensor<i64[]>) {
  // expected-error@+1 {{must be a result's dimension}}
  %y = graph.call %x callees [f] binds [k] : f32[n]
  func.return
}

// -----

func.func @main(%x: !graph.tensor<f32[n]>, %c: !graph.tensor<i64[]>) {
  // expected-error@+1 {{the operand must be i64[]}}
  graph.item %x binds [k]
  func.return
}

// -----

func.func @main(%x: !graph.tensor<f32[n]>, %c: !graph.tensor<i64[]>) {
  // expected-error@+1 {{the name n is taken}}
  graph.item %c binds [n]
  func.return
}

// -----

func.func @main(%x: !graph.tensor<f32[n]>, %c: !graph.tensor<i64[]>) {
  // expected-error@+1 {{the name k is not defined here}}
  %y = graph.iota dim 0 : i64[k]
  graph.item %c binds [k]
  func.return
}
