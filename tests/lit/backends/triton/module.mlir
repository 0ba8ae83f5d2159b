// RUN: toroid-opt %S/../../../../examples/softmax.mlir -p triton -t triton | FileCheck %s --check-prefix SOFTMAX
// RUN: toroid-opt %s -p triton -t triton | FileCheck %s

// SOFTMAX: row = 2 * p + tl.arange(0, 2).to(INDEX)[:, None]
// SOFTMAX: tl.load(in0 + (100 * row + col), mask=row_mask & col_mask
// SOFTMAX: def call(x):
// SOFTMAX: check(x, "x", torch.float32, (n, 100), (100, 1), device)
// SOFTMAX: if __name__ == "__main__":

// Division floors only where the dividend may be negative.
// CHECK-DAG: = index % 3
// CHECK-DAG: = floor_div(-index + 4, 5)
func.func @main() -> !graph.tensor<i64[64]> {
  %y = loop.nest (i < 64) into (%out : i64[64]) {
    %a = loop.value i mod 3 + (4 - i) floordiv 5 : i64
    loop.store %a, %out[i]
  }
  func.return %y : !graph.tensor<i64[64]>
}
