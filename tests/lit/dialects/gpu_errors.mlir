// RUN: toroid-opt %s --split-input-file --verify-diagnostics

func.func @main(%x: !graph.tensor<f32[4]>) {
  // expected-error@+1 {{expected a rule of the form}}
  %y = graph.reduce %x kind "a + b" dims [0] : f32[]
  func.return
}

// -----

func.func @main(%x: !graph.tensor<f32[4]>) {
  // expected-error@+1 {{can't read the rule}}
  %y = graph.reduce %x kind "a, b -> a + from 0" dims [0] : f32[]
  func.return
}

// -----

func.func @main(%x: !graph.tensor<f32[4]>) {
  // expected-error@+1 {{a rule names two states}}
  %y = graph.reduce %x kind "a, a -> a from 0" dims [0] : f32[]
  func.return
}

// -----

func.func @main(%x: !graph.tensor<f32[4]>) {
  // expected-error@+1 {{can't use __import__ in a rule}}
  %y = graph.reduce %x kind "a, b -> __import__(a) from 0" dims [0] : f32[]
  func.return
}

// -----

func.func @main(%x: !graph.tensor<f32[4]>) {
  // expected-error@+1 {{does not keep the types f32}}
  %y = graph.reduce %x kind "a, b -> a < b from 0" dims [0] : f32[]
  func.return
}

// -----

func.func @main(%x: !graph.tensor<i32[4]>) {
  // expected-error@+1 {{add of i32 can't take a float}}
  %y = graph.reduce %x kind "a, b -> a + 0.5 from 0" dims [0] : i32[]
  func.return
}

// -----

func.func @main(%x: !graph.tensor<i32[4]>) {
  // expected-error@+1 {{does not fit the types i32}}
  %y = graph.reduce %x kind "a, b -> a + b from inf" dims [0] : i32[]
  func.return
}

// -----

func.func @main(%x: !graph.tensor<f32[4]>) {
  // expected-error@+1 {{exp takes 1 operands}}
  %y = graph.reduce %x kind "a, b -> exp(a, b) from 0" dims [0] : f32[]
  func.return
}

// -----

func.func @main(%x: !graph.tensor<f32[4]>) {
  // expected-error@+1 {{the rule applies xor to f32, f32}}
  %y = graph.reduce %x kind xor dims [0] : f32[]
  func.return
}

// -----

func.func @main(%x: !graph.tensor<f32[4]>) {
  // expected-error@+1 {{expected 3 values for the kind welford, found 1}}
  %y = graph.reduce %x kind welford dims [0] : f32[]
  func.return
}

// -----

func.func @main(%x: !graph.tensor<f32[4]>) {
  // expected-error@+1 {{the keys must be i32 or i64}}
  %y = graph.sort %x dim 0 : f32[4]
  func.return
}

// -----

func.func @main(%x: !graph.tensor<f32[4]>) {
  // expected-error@+1 {{the side must be left or right}}
  %y = graph.bucketize %x, %x side middle : i64[4]
  func.return
}

// -----

func.func @main(%x: !graph.tensor<f32[4]>) {
  // expected-error@+1 {{unknown kind}}
  %y = graph.scatter %x, %x dims [0] kind xor : f32[4]
  func.return
}

// -----

func.func @main(%x: !graph.tensor<f32[4]>) {
  // expected-error@+1 {{the result must be i64[]}}
  %y = graph.seed : i32[]
  func.return
}

// -----

func.func @main(%x: !graph.tensor<f32[4]>) {
  // expected-error@+1 {{a transfer keeps the type and the shape}}
  %y = graph.transfer %x : f64[4] on "cpu"
  func.return
}

// -----

func.func @main(%x: !graph.tensor<f32[4]>) {
  // expected-error@+1 {{expected a device}}
  %y = graph.transfer %x : f32[4] on "a b"
  func.return
}

// -----

func.func @main(%x: !graph.tensor<f32[4] on "cpu">) {
  // expected-error@+1 {{works only on the program's own device}}
  %y = graph.reshape %x : f32[2, 2]
  func.return
}

// -----

func.func @main(%x: !graph.tensor<i32[4]>) {
  // expected-error@+1 {{the key and the counter must be i64}}
  %y = elem.philox %x, %x
  func.return
}

// -----

func.func @main(%x: !graph.tensor<f32[4]>) {
  // expected-error@+1 {{expected an operator}}
  %y = graph.extern "load_library.__call__.__call__(1)" : f32[4]
  func.return
}

// -----

func.func @main() {
  // expected-error@+1 {{and then a host.replay}}
  host.capture
  func.return
}

// -----

func.func @main() {
  // expected-error@+1 {{expected a host.capture}}
  host.replay
  func.return
}

// -----

func.func @main(%x: !graph.tensor<i64[4]>) {
  %y = loop.nest () into (%out : i64[4]) {
    %a = loop.load %x[0]
    // expected-error@+1 {{that nothing else uses}}
    loop.update %a, %out[0] kind add from %x
    loop.store %a, %out[1]
  }
  func.return
}

// -----

func.func @main(%x: !graph.tensor<i64[4]>) {
  %y = loop.nest () into (%out : i64[4]) {
    // expected-error@+1 {{expected a local}}
    %a = loop.sort %x : i64[4]
  }
  func.return
}

// -----

func.func @main(%x: !graph.tensor<i64[4]>) {
  %y = loop.nest () into (%out : i64[4]) {
    // expected-error@+1 {{to be bool}}
    %a = loop.search (k < 4) {
      %b = loop.load %x[k]
      loop.yield %b
    }
  }
  func.return
}

// -----

kernel.func @k(%x : buffer f32[64, 96], %y : buffer f32[64, 96]) grid (p < 2) {
  %a = kernel.load %x[lane0] : f32<8>
  // expected-error@+1 {{there is no atomic max of f32}}
  kernel.atomic %a, %y[lane0] kind max
}
func.func @main(%x: !host.buffer<f32[64, 96]>, %y: !host.buffer<f32[64, 96]>) {
  host.launch @k(%x, %y)
  func.return
}

// -----

kernel.func @k(%x : buffer f32[64, 96], %y : buffer f32[64, 96]) grid (p < 2) {
  // expected-error@+1 {{does not suit a descriptor}}
  %a = kernel.load_block %x at [0, 1] of [64, 96] strides [96, 1] : f32<8, 8>
}
func.func @main(%x: !host.buffer<f32[64, 96]>, %y: !host.buffer<f32[64, 96]>) {
  host.launch @k(%x, %y)
  func.return
}

// -----

kernel.func @k(%x : buffer f32[64, 96], %y : buffer f32[64, 96]) grid (p < 2) {
  // expected-error@+1 {{must be an i32 argument}}
  kernel.sync %x at 0 programs 2
}
func.func @main(%x: !host.buffer<f32[64, 96]>, %y: !host.buffer<f32[64, 96]>) {
  host.launch @k(%x, %y)
  func.return
}

// -----

// expected-error@+1 {{warps must be a power of two}}
kernel.func @k() grid () warps 3 {
}
func.func @main() {
  func.return
}

// -----

// expected-error@+1 {{must be a kernel with no alternatives}}
kernel.func @k() grid () alternatives [k] {
}
func.func @main() {
  func.return
}

// -----

kernel.func @k() grid (p < 1) {
  %a = elem.constant 0.0 : f32<16, 16>
  // expected-error@+1 {{factors must be tf32 or split}}
  %b = kernel.dot %a, %a, %a factors halved : f32<16, 16>
}
func.func @main() {
  func.return
}

// -----

kernel.func @k() grid (p < 1) {
  %a = elem.constant 0.0 : f64<16, 16>
  // expected-error@+1 {{only f32 factors can be cut or split}}
  %b = kernel.dot %a, %a, %a factors split : f64<16, 16>
}
func.func @main() {
  func.return
}

// -----

func.func @main(%x: !graph.tensor<f32[4]>) {
  // expected-error@+1 {{the call must copy all that it writes}}
  graph.extern %x "higher_order.auto_functionalized_v2(ops.a.b.default, _all_bases=[operands[0]], _only_clone_these_bases=[])[()]"
  func.return
}
