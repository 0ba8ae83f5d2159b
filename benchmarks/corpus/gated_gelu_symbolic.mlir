builtin.module attributes {toroid.version = 1 : i64} {
  func.func @main(%0: !graph.tensor<f32[s8, s94]>, %1: !graph.tensor<f32[s8, s94]>) -> !graph.tensor<f32[s8, s94]> attributes {toroid.hints = {s8 = 768 : i64, s94 = 2048 : i64}} {
    %2 = elem.constant 0.5 : f32[s8, s94]
    %3 = elem.mul %0, %2 : f32[s8, s94]
    %4 = elem.constant 0.7071067690849304 : f32[s8, s94]
    %5 = elem.mul %0, %4 : f32[s8, s94]
    %6 = elem.erf %5 : f32[s8, s94]
    %7 = elem.constant 1.0 : f32[s8, s94]
    %8 = elem.add %6, %7 : f32[s8, s94]
    %9 = elem.mul %3, %8 : f32[s8, s94]
    %10 = elem.mul %9, %1 : f32[s8, s94]
    func.return %10 : !graph.tensor<f32[s8, s94]>
  }
}
