// RUN: toroid-opt %s --split-input-file --verify-diagnostics

func.func @main() {
  %a = host.place at 0 : buffer f32[32]
  host.copy %a, %a
  // expected-error@+1 {{may overlap the buffer at 0, which is live}}
  %b = host.place at 64 : buffer f32[32]
  host.copy %a, %b
  func.return
}

// -----

func.func @main(%x: !host.buffer<f32[n]>) {
  %a = host.place at 0 : buffer f32[n]
  // expected-error@+1 {{may overlap}}
  %b = host.place at 4096 : buffer f32[n]
  host.copy %a, %b
  func.return
}

// -----

func.func @main(%x: !host.buffer<f32[16]>) {
  // expected-error@+1 {{must be a donated argument}}
  %b = host.place %x at 0 : buffer f32[16]
  host.copy %b, %b
  func.return
}

// -----

func.func @main(%x: !host.buffer<i32[16]> {toroid.donated}) {
  // expected-error@+1 {{of the same element type}}
  %b = host.place %x at 0 : buffer f32[16]
  host.copy %b, %b
  func.return
}

// -----

func.func @main(%x: !host.buffer<f32[16]> {toroid.donated}) {
  // expected-error@+1 {{may be too small}}
  %b = host.place %x at 64 : buffer f32[16]
  host.copy %b, %b
  func.return
}

// -----

func.func @main(%x: !host.buffer<f32[16]> {toroid.donated}) {
  // expected-error@+1 {{the lender is live}}
  %b = host.place %x at 0 : buffer f32[16]
  host.copy %x, %b
  func.return
}

// -----

func.func @main(%x: !graph.tensor<f32[4]>) {
  // expected-error@+1 {{expected the result to be f32[4]}}
  %y = graph.barrier %x : f32[2, 2]
  func.return
}

// -----

kernel.func @k(%x : buffer f32[4]) grid () {
  // expected-error@+1 {{between 1 and 256 lines}}
  kernel.prefetch %x at 0 lines 0 step 16
}
func.func @main() {
  func.return
}
