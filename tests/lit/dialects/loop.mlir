// RUN: toroid-opt %s > %t.first
// RUN: toroid-opt %t.first --print-op-generic --print-debuginfo | toroid-opt > %t.second
// RUN: diff %t.first %t.second
// RUN: FileCheck %s < %t.first
// RUN: toroid-run %s --size n=37 | FileCheck %s --check-prefix RUNS
// RUNS-NOT: DIFFERS
// RUNS: time:

func.func @main(%x: !graph.tensor<f32[n, 8]>, %ids: !graph.tensor<i64[n]>) -> (!graph.tensor<f32[n, n]>, !graph.tensor<i64[n]>) {
  // CHECK: loop.nest (i < n) into (%sums : f32[n, 8], %places : i64[n])
  %y, %where = loop.nest (i < n) into (%sums : f32[n, 8], %places : i64[n]) {
    %row = loop.local : f32[8]
    %id = loop.load %ids[i]
    // CHECK: loop.index %id as (r < n)
    loop.index %id as (r < n)
    // CHECK: loop.for (j < 8) reduce [argmin]
    %least, %at = loop.for (j < 8) reduce [argmin] {
      // CHECK: loop.if (j >= 1, i + j < n + 1)
      %a = loop.if (j > 0, i + j <= n) {
        %b = loop.load %x[r, j - 1]
        loop.yield %b
      } else {
        %one = elem.constant 1.0 : f32
        loop.yield %one
      }
      loop.store %a, %row[j]
      loop.yield %a
    }
    loop.for (k < 8) {
      %a = loop.load %row[7 - k]
      %running = loop.scan %a kind add : f32
      loop.store %running, %sums[i, k]
    }
    %position = loop.value i mod 3 : i64
    loop.check_divisor %id
    %ratio = elem.div %position, %id
    %total = elem.add %ratio, %at
    loop.store %total, %places[i]
  }
  %gram = loop.nest (i < n, j < n) into (%out : f32[n, n]) {
    // CHECK: loop.contract (k < 8) rows [i] columns [j]
    %dot = loop.contract (k < 8) rows [i] columns [j] {
      %a = loop.load %y[i, k]
      loop.yield %a
    } by {
      %a = loop.load %x[j, k]
      %b = elem.abs %a
      loop.yield %b
    }
    loop.store %dot, %out[i, j]
  }
  func.return %gram, %where : !graph.tensor<f32[n, n]>, !graph.tensor<i64[n]>
}
