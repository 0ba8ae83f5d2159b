builtin.module attributes {toroid.version = 1 : i64} {
  func.func @main(%0: !graph.tensor<f32[3000, 1200]>) -> !graph.tensor<f32[1200]> {
    %1 = elem.mul %0, %0 : f32[3000, 1200]
    %2 = graph.reduce %1 kind add dims [0] : f32[1200]
    %3 = elem.sqrt %2 : f32[1200]
    func.return %3 : !graph.tensor<f32[1200]>
  }
}
