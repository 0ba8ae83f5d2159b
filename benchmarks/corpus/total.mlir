builtin.module attributes {toroid.version = 1 : i64} {
  func.func @main(%0: !graph.tensor<f32[2000, 2000]>) -> !graph.tensor<f32[]> {
    %1 = graph.reduce %0 kind add dims [0, 1] : f32[]
    func.return %1 : !graph.tensor<f32[]>
  }
}
