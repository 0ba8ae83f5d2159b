builtin.module attributes {toroid.version = 1 : i64} {
  func.func @main(%x: !graph.tensor<f32[3, 20]>) -> !graph.tensor<f32[3, 20]> {
    %0 = graph.literal weight "w0" in "weights-1.safetensors" : f32[20, 20]
    %1 = loop.nest (i < 3, j < 20) into (%2 : f32[3, 20]) {
      %3 = loop.contract (k < 20) rows [i] columns [j] {
        %4 = loop.load %x[i, k]
        loop.yield %4
      } by {
        %5 = loop.load %0[k, j]
        loop.yield %5
      }
      loop.store %3, %2[i, j]
    }
    %6 = loop.nest (i < 3) into (%7 : f32[3, 20]) {
      %8 = loop.local : f32[20]
      %9 = loop.for (j < 20) reduce [max] {
        %10 = loop.load %1[i, j]
        loop.yield %10
      }
      %11 = loop.for (k < 20) reduce [add] {
        %12 = loop.load %1[i, k]
        %13 = elem.sub %12, %9 : f32
        %14 = elem.exp %13 : f32
        loop.store %14, %8[k]
        loop.yield %14
      }
      %15 = elem.constant 1.0 : f32
      %16 = elem.div %15, %11 : f32
      loop.for (l < 20) {
        %17 = loop.load %8[l]
        %18 = elem.mul %17, %16 : f32
        loop.store %18, %7[i, l]
      }
    }
    func.return %6 : !graph.tensor<f32[3, 20]>
  }
}
