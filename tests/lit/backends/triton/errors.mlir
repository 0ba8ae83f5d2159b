// RUN: toroid-opt %s --split-input-file -t triton --verify-diagnostics

kernel.func @k(%x : buffer f32[64, 96], %y : buffer f32[64, 96]) grid (p < 2) {
  // expected-error@+1 {{powers of two}}
  %a = kernel.load %x[lane0] : f32<6>
}
func.func @main(%x: !host.buffer<f32[64, 96]>, %y: !host.buffer<f32[64, 96]>) {
  host.launch @k(%x, %y)
  func.return
}

// -----

kernel.func @k(%x : buffer f32[64, 96], %y : buffer f32[64, 96]) grid (p < 2) {
  // expected-error@+1 {{a GPU has no scratch}}
  %a = kernel.scratch : buffer f32[4]
}
func.func @main(%x: !host.buffer<f32[64, 96]>, %y: !host.buffer<f32[64, 96]>) {
  host.launch @k(%x, %y)
  func.return
}

// -----

kernel.func @k(%x : buffer f32[64, 96], %y : buffer f32[64, 96]) grid (p < 2) {
  %a = kernel.load %x[lane0] : f32<8, 8>
  // expected-error@+1 {{sizes of at least 16}}
  %b = kernel.dot %a, %a, %a : f32<8, 8>
}
func.func @main(%x: !host.buffer<f32[64, 96]>, %y: !host.buffer<f32[64, 96]>) {
  host.launch @k(%x, %y)
  func.return
}

// -----

func.func @main(%x: !graph.tensor<f32[4]>) -> !graph.tensor<f32[4]> {
  // expected-error@+1 {{run the triton pipeline}}
  %y = elem.exp %x
  func.return %y : !graph.tensor<f32[4]>
}
