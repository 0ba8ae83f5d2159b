// RUN: toroid-opt %s --split-input-file --verify-diagnostics -p cpu | FileCheck %s
// RUN: toroid-opt %s --split-input-file --verify-diagnostics -p cpu --machine znver4 | FileCheck %s --check-prefix FLAG

// The module's machine has vectors of 16 bytes. A flag replaces it.
// CHECK: cpu = "neoverse-n1"
// CHECK: elem.exp %{{.*}} : f32<16>
// FLAG: cpu = "znver4"
// FLAG: elem.exp %{{.*}} : f32<64>
builtin.module attributes {toroid.target = {cpu = {
    triple = "aarch64-unknown-linux-gnu", cpu = "neoverse-n1", features = "+neon", vector_bytes = 16, vector_registers = 32}}} {
  func.func @main(%x: !graph.tensor<f32[1024]>) -> !graph.tensor<f32[1024]> {
    %y = elem.exp %x : f32[1024]
    func.return %y : !graph.tensor<f32[1024]>
  }
}

// -----

// expected-error @below {{can't read toroid.target: vector_bytes can't be 3}}
builtin.module attributes {toroid.target = {cpu = {vector_bytes = 3}}} {
  func.func @main() { func.return }
}

// -----

// expected-error @below {{can't read toroid.target: unknown feature magic}}
builtin.module attributes {toroid.target = {lacks = ["magic"]}} {
  func.func @main() { func.return }
}

// -----

// expected-error @below {{can't read toroid.target: missing 1 required positional argument: 'multiprocessors'}}
builtin.module attributes {toroid.target = {gpu = {arch = "sm_90"}}} {
  func.func @main() { func.return }
}
