builtin.module attributes {toroid.version = 1 : i64} {
  func.func @main(%0: !graph.tensor<u8[s40, s62, s73]>) -> !graph.tensor<f32[s73, s40, s62]> attributes {toroid.hints = {s40 = 1080 : i64, s62 = 1920 : i64, s73 = 3 : i64}} {
    %1 = graph.transpose %0 dims [2, 0, 1] : u8[s73, s40, s62]
    %2 = elem.cast %1 : f32[s73, s40, s62]
    %3 = elem.constant 255.0 : f32[s73, s40, s62]
    %4 = elem.div %2, %3 : f32[s73, s40, s62]
    %5 = elem.constant 0.5 : f32[s73, s40, s62]
    %6 = elem.sub %4, %5 : f32[s73, s40, s62]
    func.return %6 : !graph.tensor<f32[s73, s40, s62]>
  }
}
