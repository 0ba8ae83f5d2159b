// A matmul in the shape that suits a GPU: a block of the product to a program, and a dot for each block of k.
kernel.func @matmul(%a : buffer f32[m, k], %b : buffer f32[k, n], %c : buffer f32[m, n])
    grid (p < (m + 15) floordiv 16, q < (n + 15) floordiv 16) {
  %zero = elem.constant 0.0 : f32<16, 16>
  %product = kernel.for t = 0 to (k + 15) floordiv 16 carry (%sum = %zero) {
    %left = kernel.load %a[k*(16*p + lane1) + 16*t + lane0] if (16*p + lane1 < m, 16*t + lane0 < k) : f32<16, 16>
    %right = kernel.load %b[n*(16*t + lane1) + 16*q + lane0] if (16*t + lane1 < k, 16*q + lane0 < n) : f32<16, 16>
    %next = kernel.dot %left, %right, %sum : f32<16, 16>
    kernel.yield %next
  }
  kernel.store %product, %c[n*(16*p + lane1) + 16*q + lane0] if (16*p + lane1 < m, 16*q + lane0 < n)
}

func.func @main(%a: !graph.tensor<f32[m, k]>, %b: !graph.tensor<f32[k, n]>) -> !graph.tensor<f32[m, n]> {
  %c = kernel.call @matmul(%a, %b) : f32[m, n]
  func.return %c : !graph.tensor<f32[m, n]>
}
