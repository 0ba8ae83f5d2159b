builtin.module attributes {toroid.version = 1 : i64} {
  func.func @main(%0: !graph.tensor<f32[s77, s27]>) -> !graph.tensor<f32[s27]> attributes {toroid.hints = {s77 = 3000 : i64, s27 = 1200 : i64}} {
    %1 = elem.mul %0, %0 : f32[s77, s27]
    %2 = graph.reduce %1 kind add dims [0] : f32[s27]
    %3 = elem.sqrt %2 : f32[s27]
    func.return %3 : !graph.tensor<f32[s27]>
  }
}
