builtin.module attributes {toroid.version = 1 : i64} {
  func.func @main(%0: !graph.tensor<f32[256, 16384]>) -> !graph.tensor<f32[256]> {
    %1 = graph.reduce %0 kind max dims [1] : f32[256]
    %2 = graph.reshape %1 : f32[256, 1]
    %3 = elem.abs %2 : f32[256, 1]
    %4 = elem.constant inf : f32[256, 1]
    %5 = elem.eq %3, %4 : bool[256, 1]
    %6 = elem.constant 0.0 : f32[256, 1]
    %7 = elem.select %5, %6, %2 : f32[256, 1]
    %8 = graph.reshape %7 : f32[256]
    %9 = graph.broadcast %7 dims [0, 1] : f32[256, 16384]
    %10 = elem.sub %0, %9 : f32[256, 16384]
    %11 = elem.exp %10 : f32[256, 16384]
    %12 = graph.reduce %11 kind add dims [1] : f32[256]
    %13 = elem.log %12 : f32[256]
    %14 = elem.add %13, %8 : f32[256]
    func.return %14 : !graph.tensor<f32[256]>
  }
}
