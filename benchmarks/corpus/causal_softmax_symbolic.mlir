builtin.module attributes {toroid.version = 1 : i64} {
  func.func @main(%0: !graph.tensor<f32[s68, s69, s69]>) -> !graph.tensor<f32[s68, s69, s69]> attributes {toroid.hints = {s68 = 12 : i64, s69 = 384 : i64}} {
    %1 = graph.iota dim 0 : i64[s69]
    %2 = graph.slice %1 start [0] step [1] : i64[s69]
    %3 = graph.reshape %2 : i64[s69, 1]
    %4 = graph.broadcast %1 dims [1] : i64[s69, s69]
    %5 = graph.broadcast %3 dims [0, 1] : i64[s69, s69]
    %6 = elem.lt %5, %4 : bool[s69, s69]
    %7 = elem.constant -inf : f32[s68, s69, s69]
    %8 = graph.broadcast %6 dims [1, 2] : bool[s68, s69, s69]
    %9 = elem.select %8, %7, %0 : f32[s68, s69, s69]
    %10 = graph.reduce %9 kind max dims [2] : f32[s68, s69]
    %11 = graph.reshape %10 : f32[s68, s69, 1]
    %12 = graph.broadcast %11 dims [0, 1, 2] : f32[s68, s69, s69]
    %13 = elem.sub %9, %12 : f32[s68, s69, s69]
    %14 = elem.exp %13 : f32[s68, s69, s69]
    %15 = graph.reduce %14 kind add dims [2] : f32[s68, s69]
    %16 = graph.reshape %15 : f32[s68, s69, 1]
    %17 = elem.constant 1.0 : f32[s68, s69, 1]
    %18 = elem.div %17, %16 : f32[s68, s69, 1]
    %19 = graph.broadcast %18 dims [0, 1, 2] : f32[s68, s69, s69]
    %20 = elem.mul %14, %19 : f32[s68, s69, s69]
    func.return %20 : !graph.tensor<f32[s68, s69, s69]>
  }
}
