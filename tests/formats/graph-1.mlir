builtin.module attributes {toroid.version = 1 : i64} {
  func.func @main(%x: !graph.tensor<f32[3, 20]>) -> !graph.tensor<f32[3, 20]> {
    %0 = graph.literal weight "w0" in "weights-1.safetensors" : f32[20, 20]
    %1 = graph.matmul %x, %0 : f32[3, 20]
    %2 = graph.reduce %1 kind max dims [1] : f32[3]
    %3 = graph.reshape %2 : f32[3, 1]
    %4 = graph.broadcast %3 dims [0, 1] : f32[3, 20]
    %5 = elem.sub %1, %4 : f32[3, 20]
    %6 = elem.exp %5 : f32[3, 20]
    %7 = graph.reduce %6 kind add dims [1] : f32[3]
    %8 = graph.reshape %7 : f32[3, 1]
    %9 = elem.constant 1.0 : f32[3, 1]
    %10 = elem.div %9, %8 : f32[3, 1]
    %11 = graph.broadcast %10 dims [0, 1] : f32[3, 20]
    %12 = elem.mul %6, %11 : f32[3, 20]
    func.return %12 : !graph.tensor<f32[3, 20]>
  }
}
