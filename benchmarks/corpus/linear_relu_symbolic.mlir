builtin.module attributes {toroid.version = 1 : i64} {
  func.func @main(%0: !graph.tensor<f32[s77, s27]>, %1: !graph.tensor<f32[s27, s27]>, %2: !graph.tensor<f32[s27]>) -> !graph.tensor<f32[s77, s27]> attributes {toroid.hints = {s77 = 512 : i64, s27 = 1024 : i64}} {
    %3 = graph.transpose %1 dims [1, 0] : f32[s27, s27]
    %4 = graph.matmul %0, %3 : f32[s77, s27]
    %5 = elem.constant 1.0 : f32[]
    %6 = graph.broadcast %5 dims [] : f32[s77, s27]
    %7 = elem.mul %4, %6 : f32[s77, s27]
    %8 = graph.broadcast %2 dims [1] : f32[s77, s27]
    %9 = elem.constant 1.0 : f32[]
    %10 = graph.broadcast %9 dims [] : f32[s77, s27]
    %11 = elem.mul %8, %10 : f32[s77, s27]
    %12 = elem.add %7, %11 : f32[s77, s27]
    %13 = elem.constant 0.0 : f32[s77, s27]
    %14 = elem.max %12, %13 : f32[s77, s27]
    func.return %14 : !graph.tensor<f32[s77, s27]>
  }
}
