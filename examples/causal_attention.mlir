// Causal attention in bf16, for 8 heads. The weights are rounded for the second product before they are normalised.
func.func @main(%q: !graph.tensor<bf16[8, 1024, 64]>, %k: !graph.tensor<bf16[8, 1024, 64]>, %v: !graph.tensor<bf16[8, 1024, 64]>) -> !graph.tensor<bf16[8, 1024, 64]> {
  %keys = graph.transpose %k dims [0, 2, 1] : bf16[8, 64, 1024]
  %scores = graph.matmul %q, %keys : f32[8, 1024, 1024]
  %query = graph.iota dim 1 : i64[8, 1024, 1024]
  %key = graph.iota dim 2 : i64[8, 1024, 1024]
  %seen = elem.le %key, %query
  %hidden = elem.constant -inf : f32[8, 1024, 1024]
  %masked = elem.select %seen, %scores, %hidden
  %top = graph.reduce %masked kind max dims [2] : f32[8, 1024]
  %tops = graph.broadcast %top dims [0, 1] : f32[8, 1024, 1024]
  %shifted = elem.sub %masked, %tops
  %weights = elem.exp %shifted
  %total = graph.reduce %weights kind add dims [2] : f32[8, 1024]
  %rounded = elem.cast %weights : bf16[8, 1024, 1024]
  %mixed = graph.matmul %rounded, %v : f32[8, 1024, 64]
  %totals = graph.broadcast %total dims [0, 1] : f32[8, 1024, 64]
  %wide = elem.div %mixed, %totals
  %y = elem.cast %wide : bf16[8, 1024, 64]
  func.return %y : !graph.tensor<bf16[8, 1024, 64]>
}
