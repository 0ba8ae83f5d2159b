builtin.module attributes {toroid.version = 1 : i64} {
  func.func @main(%0: !graph.tensor<f32[s33, s33]>) -> !graph.tensor<f32[]> attributes {toroid.hints = {s33 = 2000 : i64}} {
    %1 = graph.reduce %0 kind add dims [0, 1] : f32[]
    func.return %1 : !graph.tensor<f32[]>
  }
}
