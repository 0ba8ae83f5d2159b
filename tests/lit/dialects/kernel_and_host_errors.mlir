// RUN: toroid-opt %s --split-input-file --verify-diagnostics

kernel.func @k(%x : buffer f32[8], %i : buffer i64[8]) grid (p < 2) {
  // expected-error@+1 {{the buffer holds f32, not f64}}
  %a = kernel.load %x[lane0] : f64<8>
}
func.func @main() {
  func.return
}

// -----

kernel.func @k(%x : buffer f32[8], %i : buffer i64[8]) grid (p < 2) {
  // expected-error@+1 {{the name lane0 is not defined here}}
  kernel.for t = 0 to lane0 {
  }
}
func.func @main() {
  func.return
}

// -----

kernel.func @k(%x : buffer f32[8], %i : buffer i64[8]) grid (p < 2) {
  %a = kernel.load %x[lane0] : f32<8>
  // expected-error@+1 {{can't broadcast f32<8> to f32<16>}}
  %b = kernel.broadcast %a : f32<16>
}
func.func @main() {
  func.return
}

// -----

kernel.func @k(%x : buffer f32[8], %i : buffer i64[8]) grid (p < 2) {
  %a = kernel.load %x[lane0] : f32<8>
  // expected-error@+1 {{expected the result to be f32, found f32<8>}}
  %b = kernel.reduce %a kind add lane 0 : f32<8>
}
func.func @main() {
  func.return
}

// -----

kernel.func @k(%x : buffer f32[8], %i : buffer i64[8]) grid (p < 2) {
  %a = kernel.load %x[lane0] : f32<8>
  // expected-error@+1 {{there is no lane 3}}
  %b = kernel.reduce %a kind add lane 3 : f32
}
func.func @main() {
  func.return
}

// -----

kernel.func @k(%x : buffer f32[8], %i : buffer i64[8]) grid (p < 2) {
  %a = kernel.load %x[lane0] : f32<8>
  // expected-error@+1 {{expected the carry to be f32}}
  %b, %c = kernel.scan %a, %a kind add lane 0 : f32<8>, f32<8>
}
func.func @main() {
  func.return
}

// -----

kernel.func @k(%x : buffer f32[8], %i : buffer i64[8]) grid (p < 2) {
  %a = kernel.load %x[lane0] : f32<8>
  // expected-error@+1 {{expected the factors to be f32<8>, f32<8, 8>}}
  %b = kernel.dot %a, %a, %a : f32<8>
}
func.func @main() {
  func.return
}

// -----

kernel.func @k(%x : buffer f32[8], %i : buffer i64[8]) grid (p < 2) {
  %a = kernel.load %x[lane0] : f32<8>
  // expected-error@+1 {{expected what the body yields to be f32<8>}}
  %b = kernel.for t = 0 to 2 carry (%c = %a) {
  }
}
func.func @main() {
  func.return
}

// -----

kernel.func @k(%x : buffer f32[8], %i : buffer i64[8]) grid (p < 2) {
  %a = kernel.load %i[lane0] : i64<8>
  kernel.index %a as (j < 8)
  // expected-error@+1 {{varies along lanes that this op lacks}}
  %b = kernel.load %x[j] : f32
}
func.func @main() {
  func.return
}

// -----

kernel.func @k(%x : buffer f32[8], %i : buffer i64[8]) grid (p < 2) {
  kernel.if (p < 1) {
    // expected-error@+1 {{must stand directly in a kernel.func}}
    %s = kernel.scratch : buffer f32[8]
  }
}
func.func @main() {
  func.return
}

// -----

kernel.func @k(%x : buffer f32[8], %i : buffer i64[8]) grid (p < 2) {
  // expected-error@+1 {{can't stand in a kernel}}
  %a = loop.value p : i64
}
func.func @main() {
  func.return
}

// -----

// expected-error@+1 {{distinct names}}
kernel.func @k() grid () {
}
kernel.func @k() grid () {
}
func.func @main() {
  func.return
}

// -----

kernel.func @k(%x : buffer f32[8]) grid () {
}
func.func @main(%x: !host.buffer<f32[8]>) {
  // expected-error@+1 {{there is no kernel named @other}}
  host.launch @other(%x)
  func.return
}

// -----

kernel.func @k(%x : buffer f32[8]) grid () {
}
func.func @main(%x: !host.buffer<f32[9]>) {
  // expected-error@+1 {{expected the arguments of @k to be buffer f32[8], found buffer f32[9]}}
  host.launch @k(%x)
  func.return
}

// -----

kernel.func @k(%x : buffer f32[8]) grid () {
}
func.func @main() {
  // expected-error@+1 {{in_place must pair results with operands}}
  %y = kernel.call @k() in_place [0, 0] : f32[8]
  func.return
}

// -----

kernel.func @k(%x : buffer f32[8]) grid () {
}
func.func @main(%x: !host.buffer<f32[8]>) {
  // expected-error@+1 {{can't free an argument}}
  host.free %x
  func.return
}

// -----

kernel.func @k(%x : buffer f32[8]) grid () {
}
func.func @main(%x: !host.buffer<f32[8]>) {
  %t = host.alloc : buffer f32[8]
  host.free %t
  // expected-error@+1 {{uses a buffer that has been freed}}
  host.launch @k(%t)
  func.return
}

// -----

kernel.func @k(%x : buffer f32[8]) grid () {
}
func.func @main(%x: !host.buffer<f32[8]>) {
  // expected-error@+1 {{must be a multiple of 64}}
  %t = host.place at 4 : buffer f32[8]
  func.return
}

// -----

kernel.func @k(%x : buffer f32[8]) grid () {
}
func.func @main(%x: !host.buffer<f32[8]>) -> !host.buffer<f32[8]> {
  // expected-error@+1 {{a placed buffer can't be returned}}
  %t = host.place at 0 : buffer f32[8]
  func.return %t : !host.buffer<f32[8]>
}

// -----

kernel.func @k(%x : buffer f32[8]) grid () {
}
func.func @main(%x: !host.buffer<f32[8]>) {
  // expected-error@+1 {{can't mix tensors and buffers}}
  %t = elem.constant 0.0 : f32[8]
  func.return
}
