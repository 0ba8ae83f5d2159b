// A linear layer with a ReLU. Its weights have a row for each output, as PyTorch's do.
func.func @main(%x: !graph.tensor<f32[256, 3072]>, %w: !graph.tensor<f32[768, 3072]>) -> !graph.tensor<f32[256, 768]> {
  %columns = graph.transpose %w dims [1, 0] : f32[3072, 768]
  %product = graph.matmul %x, %columns : f32[256, 768]
  %zero = elem.constant 0.0 : f32[256, 768]
  %y = elem.max %product, %zero
  func.return %y : !graph.tensor<f32[256, 768]>
}
