// RUN: toroid-opt %s > %t.first
// RUN: toroid-opt %t.first --print-op-generic --print-debuginfo | toroid-opt > %t.second
// RUN: diff %t.first %t.second
// RUN: FileCheck %s < %t.first
// RUN: toroid-run %s --size n=37 | FileCheck %s --check-prefix RUNS
// RUNS-NOT: DIFFERS
// RUNS: time:

// CHECK: kernel.func @lookup(%ids : buffer i64[n], %out : buffer i64[n]) grid (p < (n + 3) floordiv 4) threads 2
kernel.func @lookup(%ids : buffer i64[n], %out : buffer i64[n]) grid (p < (n + 3) floordiv 4) threads 2 {
  %table = kernel.scratch : buffer i64[4]
  %squares = kernel.value lane0*lane0 + p : i64<4>
  kernel.store %squares, %table[lane0]
  // CHECK: kernel.load %ids[4*p + lane0] if (4*p + lane0 < n) : i64<4>
  %id = kernel.load %ids[lane0 + 4*p] if (4*p + lane0 < n) : i64<4>
  kernel.index %id as (k < 4) if (4*p + lane0 < n)
  // CHECK: kernel.if (p >= 1)
  %value = kernel.if (p >= 1) {
    %found = kernel.load %table[k] : i64<4>
    kernel.yield %found
  } else {
    kernel.check_divisor %id
    kernel.yield %id
  }
  kernel.store %value, %out[4*p + lane0] if (4*p + lane0 < n)
}

func.func @main(%ids: !host.buffer<i64[n]>) -> (!host.buffer<i64[n]>, !host.buffer<i64[2] strides [2]>, !graph.size<2*n>) {
  // CHECK: host.require (n >= 4)
  host.require (n > 3)
  // CHECK: host.place at 64 : buffer i64[n]
  %tmp = host.place at 64 : buffer i64[n]
  host.launch @lookup(%ids, %tmp)
  %out = host.alloc : buffer i64[n]
  host.copy %tmp, %out
  host.free %tmp
  %pair = host.alias %out offset 1 : buffer i64[2] strides [2]
  %double = host.size : size 2*n
  func.return %out, %pair, %double : !host.buffer<i64[n]>, !host.buffer<i64[2] strides [2]>, !graph.size<2*n>
}
