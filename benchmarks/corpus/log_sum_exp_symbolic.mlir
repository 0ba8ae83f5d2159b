builtin.module attributes {toroid.version = 1 : i64} {
  func.func @main(%0: !graph.tensor<f32[s77, s27]>) -> !graph.tensor<f32[s77]> attributes {toroid.hints = {s77 = 256 : i64, s27 = 16384 : i64}} {
    %1 = graph.reduce %0 kind max dims [1] : f32[s77]
    %2 = graph.reshape %1 : f32[s77, 1]
    %3 = elem.abs %2 : f32[s77, 1]
    %4 = elem.constant inf : f32[s77, 1]
    %5 = elem.eq %3, %4 : bool[s77, 1]
    %6 = elem.constant 0.0 : f32[s77, 1]
    %7 = elem.select %5, %6, %2 : f32[s77, 1]
    %8 = graph.reshape %7 : f32[s77]
    %9 = graph.broadcast %7 dims [0, 1] : f32[s77, s27]
    %10 = elem.sub %0, %9 : f32[s77, s27]
    %11 = elem.exp %10 : f32[s77, s27]
    %12 = graph.reduce %11 kind add dims [1] : f32[s77]
    %13 = elem.log %12 : f32[s77]
    %14 = elem.add %13, %8 : f32[s77]
    func.return %14 : !graph.tensor<f32[s77]>
  }
}
