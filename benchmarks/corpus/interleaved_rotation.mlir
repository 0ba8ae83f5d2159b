builtin.module attributes {toroid.version = 1 : i64} {
  func.func @main(%0: !graph.tensor<f32[48, 512, 64]>, %1: !graph.tensor<f32[512, 32]>, %2: !graph.tensor<f32[512, 32]>) -> !graph.tensor<f32[48, 512, 64]> {
    %3 = graph.slice %0 start [0, 0, 0] step [1, 1, 2] : f32[48, 512, 32]
    %4 = graph.slice %0 start [0, 0, 1] step [1, 1, 2] : f32[48, 512, 32]
    %5 = graph.broadcast %1 dims [1, 2] : f32[48, 512, 32]
    %6 = elem.mul %3, %5 : f32[48, 512, 32]
    %7 = graph.broadcast %2 dims [1, 2] : f32[48, 512, 32]
    %8 = elem.mul %4, %7 : f32[48, 512, 32]
    %9 = elem.sub %6, %8 : f32[48, 512, 32]
    %10 = graph.broadcast %2 dims [1, 2] : f32[48, 512, 32]
    %11 = elem.mul %3, %10 : f32[48, 512, 32]
    %12 = graph.broadcast %1 dims [1, 2] : f32[48, 512, 32]
    %13 = elem.mul %4, %12 : f32[48, 512, 32]
    %14 = elem.add %11, %13 : f32[48, 512, 32]
    %15 = graph.reshape %9 : f32[48, 512, 32, 1]
    %16 = graph.reshape %14 : f32[48, 512, 32, 1]
    %17 = graph.concat %15, %16 dim 3 : f32[48, 512, 32, 2]
    %18 = graph.reshape %17 : f32[48, 512, 64]
    func.return %18 : !graph.tensor<f32[48, 512, 64]>
  }
}
