builtin.module attributes {toroid.version = 1 : i64} {
  func.func @main(%0: !graph.tensor<f32[768, 2048]>, %1: !graph.tensor<f32[768, 2048]>) -> !graph.tensor<f32[768, 2048]> {
    %2 = elem.constant 0.5 : f32[768, 2048]
    %3 = elem.mul %0, %2 : f32[768, 2048]
    %4 = elem.constant 0.7071067690849304 : f32[768, 2048]
    %5 = elem.mul %0, %4 : f32[768, 2048]
    %6 = elem.erf %5 : f32[768, 2048]
    %7 = elem.constant 1.0 : f32[768, 2048]
    %8 = elem.add %6, %7 : f32[768, 2048]
    %9 = elem.mul %3, %8 : f32[768, 2048]
    %10 = elem.mul %9, %1 : f32[768, 2048]
    func.return %10 : !graph.tensor<f32[768, 2048]>
  }
}
