builtin.module attributes {toroid.version = 1 : i64} {
  func.func @main(%0: !graph.tensor<u8[1080, 1920, 3]>) -> !graph.tensor<f32[3, 1080, 1920]> {
    %1 = graph.transpose %0 dims [2, 0, 1] : u8[3, 1080, 1920]
    %2 = elem.cast %1 : f32[3, 1080, 1920]
    %3 = elem.constant 255.0 : f32[3, 1080, 1920]
    %4 = elem.div %2, %3 : f32[3, 1080, 1920]
    %5 = elem.constant 0.5 : f32[3, 1080, 1920]
    %6 = elem.sub %4, %5 : f32[3, 1080, 1920]
    func.return %6 : !graph.tensor<f32[3, 1080, 1920]>
  }
}
