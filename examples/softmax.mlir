// A softmax over the rows of a matrix with any number of rows.
func.func @main(%x: !graph.tensor<f32[n, 100]>) -> !graph.tensor<f32[n, 100]> {
  %max = graph.reduce %x kind max dims [1] : f32[n]
  %maxima = graph.broadcast %max dims [0] : f32[n, 100]
  %shifted = elem.sub %x, %maxima
  %exp = elem.exp %shifted
  %sum = graph.reduce %exp kind add dims [1] : f32[n]
  %sums = graph.broadcast %sum dims [0] : f32[n, 100]
  %y = elem.div %exp, %sums
  func.return %y : !graph.tensor<f32[n, 100]>
}
