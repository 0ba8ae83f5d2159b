// A softmax in the shape that suits a GPU: four rows to a program, and a loop over blocks of columns.
kernel.func @softmax(%x : buffer f32[m, n], %y : buffer f32[m, n]) grid (p < (m + 3) floordiv 4) {
  %lowest = elem.constant -inf : f32<4, 32>
  %zero = elem.constant 0.0 : f32<4, 32>
  %maxima = kernel.for t = 0 to (n + 31) floordiv 32 carry (%best = %lowest) {
    %a = kernel.load %x[n*(4*p + lane1) + 32*t + lane0] if (4*p + lane1 < m, 32*t + lane0 < n) : f32<4, 32>
    %inside = kernel.mask (32*t + lane0 < n) : bool<4, 32>
    %b = elem.select %inside, %a, %lowest
    %c = elem.max %best, %b
    kernel.yield %c
  }
  %max = kernel.reduce %maxima kind max lane 0 : f32<4, 1>
  %shift = kernel.broadcast %max : f32<4, 32>
  %sums = kernel.for t = 0 to (n + 31) floordiv 32 carry (%total = %zero) {
    %a = kernel.load %x[n*(4*p + lane1) + 32*t + lane0] if (4*p + lane1 < m, 32*t + lane0 < n) : f32<4, 32>
    %inside = kernel.mask (32*t + lane0 < n) : bool<4, 32>
    %b = elem.sub %a, %shift
    %c = elem.exp %b
    %d = elem.select %inside, %c, %zero
    %e = elem.add %total, %d
    kernel.yield %e
  }
  %sum = kernel.reduce %sums kind add lane 0 : f32<4, 1>
  %scale = kernel.broadcast %sum : f32<4, 32>
  kernel.for t = 0 to (n + 31) floordiv 32 {
    %a = kernel.load %x[n*(4*p + lane1) + 32*t + lane0] if (4*p + lane1 < m, 32*t + lane0 < n) : f32<4, 32>
    %b = elem.sub %a, %shift
    %c = elem.exp %b
    %d = elem.div %c, %scale
    kernel.store %d, %y[n*(4*p + lane1) + 32*t + lane0] if (4*p + lane1 < m, 32*t + lane0 < n)
  }
}

func.func @main(%x: !graph.tensor<f32[m, n]>) -> !graph.tensor<f32[m, n]> {
  %y = kernel.call @softmax(%x) : f32[m, n]
  func.return %y : !graph.tensor<f32[m, n]>
}
