builtin.module attributes {toroid.version = 1 : i64} {
  func.func @main(%0: !graph.tensor<f32[s77, s27, s53]>, %1: !graph.tensor<f32[s27, s34]>, %2: !graph.tensor<f32[s27, s34]>) -> !graph.tensor<f32[s77, s27, 2*((s53 + 1) floordiv 2)]> attributes {toroid.hints = {s77 = 48 : i64, s27 = 512 : i64, s53 = 64 : i64, s34 = 32 : i64}} {
    %3 = graph.slice %0 start [0, 0, 0] step [1, 1, 2] : f32[s77, s27, (s53 + 1) floordiv 2]
    %4 = graph.slice %0 start [0, 0, 1] step [1, 1, 2] : f32[s77, s27, s53 floordiv 2]
    %5 = graph.broadcast %1 dims [1, 2] : f32[s77, s27, (s53 + 1) floordiv 2]
    %6 = elem.mul %3, %5 : f32[s77, s27, (s53 + 1) floordiv 2]
    %7 = graph.broadcast %2 dims [1, 2] : f32[s77, s27, s53 floordiv 2]
    %8 = elem.mul %4, %7 : f32[s77, s27, s53 floordiv 2]
    %9 = graph.broadcast %8 dims [0, 1, 2] : f32[s77, s27, (s53 + 1) floordiv 2]
    %10 = elem.sub %6, %9 : f32[s77, s27, (s53 + 1) floordiv 2]
    %11 = graph.broadcast %2 dims [1, 2] : f32[s77, s27, (s53 + 1) floordiv 2]
    %12 = elem.mul %3, %11 : f32[s77, s27, (s53 + 1) floordiv 2]
    %13 = graph.broadcast %1 dims [1, 2] : f32[s77, s27, s53 floordiv 2]
    %14 = elem.mul %4, %13 : f32[s77, s27, s53 floordiv 2]
    %15 = graph.broadcast %14 dims [0, 1, 2] : f32[s77, s27, (s53 + 1) floordiv 2]
    %16 = elem.add %12, %15 : f32[s77, s27, (s53 + 1) floordiv 2]
    %17 = graph.reshape %10 : f32[s77, s27, (s53 + 1) floordiv 2, 1]
    %18 = graph.reshape %16 : f32[s77, s27, (s53 + 1) floordiv 2, 1]
    %19 = graph.concat %17, %18 dim 3 : f32[s77, s27, (s53 + 1) floordiv 2, 2]
    %20 = graph.reshape %19 : f32[s77, s27, 2*((s53 + 1) floordiv 2)]
    func.return %20 : !graph.tensor<f32[s77, s27, 2*((s53 + 1) floordiv 2)]>
  }
}
