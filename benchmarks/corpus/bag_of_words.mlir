builtin.module attributes {toroid.version = 1 : i64} {
  func.func @main(%0: !graph.tensor<f32[30000, 256]>, %1: !graph.tensor<i64[512, 24]>) -> !graph.tensor<f32[512, 256]> {
    %2 = elem.constant 0 : i64[512, 24]
    %3 = elem.lt %1, %2 : bool[512, 24]
    %4 = elem.constant 30000 : i64[]
    %5 = graph.broadcast %4 dims [] : i64[512, 24]
    %6 = elem.add %1, %5 : i64[512, 24]
    %7 = elem.select %3, %6, %1 : i64[512, 24]
    %8 = graph.broadcast %7 dims [0, 1] : i64[512, 24, 256]
    %9 = graph.gather %0, %8 dims [-1, 2] : f32[512, 24, 256]
    %10 = graph.reduce %9 kind max dims [1] : f32[512, 256]
    func.return %10 : !graph.tensor<f32[512, 256]>
  }
}
