builtin.module attributes {toroid.version = 1 : i64} {
  func.func @main(%0: !graph.tensor<f32[512, 1024]>, %1: !graph.tensor<f32[1024, 1024]>, %2: !graph.tensor<f32[1024]>) -> !graph.tensor<f32[512, 1024]> {
    %3 = graph.transpose %1 dims [1, 0] : f32[1024, 1024]
    %4 = graph.matmul %0, %3 : f32[512, 1024]
    %5 = elem.constant 1.0 : f32[]
    %6 = graph.broadcast %5 dims [] : f32[512, 1024]
    %7 = elem.mul %4, %6 : f32[512, 1024]
    %8 = graph.broadcast %2 dims [1] : f32[512, 1024]
    %9 = elem.constant 1.0 : f32[]
    %10 = graph.broadcast %9 dims [] : f32[512, 1024]
    %11 = elem.mul %8, %10 : f32[512, 1024]
    %12 = elem.add %7, %11 : f32[512, 1024]
    %13 = elem.constant 0.0 : f32[512, 1024]
    %14 = elem.max %12, %13 : f32[512, 1024]
    func.return %14 : !graph.tensor<f32[512, 1024]>
  }
}
