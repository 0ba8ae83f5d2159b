builtin.module attributes {toroid.version = 1 : i64} {
  func.func @main(%0: !graph.tensor<f32[s70, s44]>, %1: !graph.tensor<i64[s23, s27]>) -> !graph.tensor<f32[s23, s44]> attributes {toroid.hints = {s70 = 30000 : i64, s44 = 256 : i64, s23 = 512 : i64, s27 = 24 : i64}} {
    %2 = elem.constant 0 : i64[s23, s27]
    %3 = elem.lt %1, %2 : bool[s23, s27]
    %4 = graph.size s70 : i64[]
    %5 = graph.broadcast %4 dims [] : i64[s23, s27]
    %6 = elem.add %1, %5 : i64[s23, s27]
    %7 = elem.select %3, %6, %1 : i64[s23, s27]
    %8 = graph.broadcast %7 dims [0, 1] : i64[s23, s27, s44]
    %9 = graph.gather %0, %8 dims [-1, 2] : f32[s23, s27, s44]
    %10 = graph.reduce %9 kind max dims [1] : f32[s23, s44]
    func.return %10 : !graph.tensor<f32[s23, s44]>
  }
}
