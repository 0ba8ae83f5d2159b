// RUN: toroid-opt %s --split-input-file --machine avx512 -p tile-cpu -t schedule | FileCheck %s

// The halves of a byte each get a copy of the body, and the scales are widened beforehand.
// CHECK-LABEL: schedule.nest "y"
// CHECK: schedule.split terms by 32 into [run, rest]
// CHECK-NEXT: schedule.split rest by 16 into [field, cell]
// CHECK-NEXT: schedule.stage in2 at column layout [stream, run] type f32 as scales
// CHECK: schedule.unroll [field]
// CHECK-NEXT: schedule.vectorize cell
func.func @main(%x: !graph.tensor<f32[256]>, %w: !graph.tensor<u8[64, 8, 32]>, %s: !graph.tensor<f16[64, 8]>) -> !graph.tensor<f32[64]> {
  %y = loop.nest (i < 64) into (%out : f32[64]) {
    %sum = loop.contract (j < 256) rows [] columns [i] {
      %term = loop.load %x[j]
      loop.yield %term
    } by {
      %level = loop.if (j mod 32 < 16) {
        %byte = loop.load %w[i, j floordiv 32, j mod 32]
        %mask = elem.constant 15 : u8
        %low = elem.and %byte, %mask : u8
        loop.yield %low
      } else {
        %byte = loop.load %w[i, j floordiv 32, j mod 32 - 16]
        %count = elem.constant 4 : u8
        %high = elem.shr %byte, %count : u8
        loop.yield %high
      }
      %whole = elem.cast %level : f32
      %narrow = loop.load %s[i, j floordiv 32]
      %scale = elem.cast %narrow : f32
      %weight = elem.mul %whole, %scale : f32
      loop.yield %weight
    }
    loop.store %sum, %out[i]
  }
  func.return %y : !graph.tensor<f32[64]>
}

// -----

// Each term has a byte to itself.
// CHECK-LABEL: schedule.nest "y"
// CHECK-NOT: field
func.func @main(%x: !graph.tensor<f32[256]>, %w: !graph.tensor<u8[64, 8, 32]>, %s: !graph.tensor<f16[64, 8]>) -> !graph.tensor<f32[64]> {
  %y = loop.nest (i < 64) into (%out : f32[64]) {
    %sum = loop.contract (j < 256) rows [] columns [i] {
      %term = loop.load %x[j]
      loop.yield %term
    } by {
      %level = loop.if (j mod 32 < 16) {
        %byte = loop.load %w[i, j floordiv 32, j mod 32]
        %mask = elem.constant 15 : u8
        %low = elem.and %byte, %mask : u8
        loop.yield %low
      } else {
        %byte = loop.load %w[i, j floordiv 32, j mod 32]
        %count = elem.constant 4 : u8
        %high = elem.shr %byte, %count : u8
        loop.yield %high
      }
      %whole = elem.cast %level : f32
      %narrow = loop.load %s[i, j floordiv 32]
      %scale = elem.cast %narrow : f32
      %weight = elem.mul %whole, %scale : f32
      loop.yield %weight
    }
    loop.store %sum, %out[i]
  }
  func.return %y : !graph.tensor<f32[64]>
}
