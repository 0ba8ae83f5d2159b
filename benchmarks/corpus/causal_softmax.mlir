builtin.module attributes {toroid.version = 1 : i64} {
  func.func @main(%0: !graph.tensor<f32[12, 384, 384]>) -> !graph.tensor<f32[12, 384, 384]> {
    %1 = graph.iota dim 0 : i64[384]
    %2 = graph.reshape %1 : i64[384, 1]
    %3 = graph.broadcast %1 dims [1] : i64[384, 384]
    %4 = graph.broadcast %2 dims [0, 1] : i64[384, 384]
    %5 = elem.lt %4, %3 : bool[384, 384]
    %6 = elem.constant -inf : f32[12, 384, 384]
    %7 = graph.broadcast %5 dims [1, 2] : bool[12, 384, 384]
    %8 = elem.select %7, %6, %0 : f32[12, 384, 384]
    %9 = graph.reduce %8 kind max dims [2] : f32[12, 384]
    %10 = graph.reshape %9 : f32[12, 384, 1]
    %11 = graph.broadcast %10 dims [0, 1, 2] : f32[12, 384, 384]
    %12 = elem.sub %8, %11 : f32[12, 384, 384]
    %13 = elem.exp %12 : f32[12, 384, 384]
    %14 = graph.reduce %13 kind add dims [2] : f32[12, 384]
    %15 = graph.reshape %14 : f32[12, 384, 1]
    %16 = elem.constant 1.0 : f32[12, 384, 1]
    %17 = elem.div %16, %15 : f32[12, 384, 1]
    %18 = graph.broadcast %17 dims [0, 1, 2] : f32[12, 384, 384]
    %19 = elem.mul %13, %18 : f32[12, 384, 384]
    func.return %19 : !graph.tensor<f32[12, 384, 384]>
  }
}
