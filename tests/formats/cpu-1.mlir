builtin.module attributes {toroid.version = 1 : i64} {
  kernel.func @matmul_0(%in0 : buffer f32[3, 20], %in1 : buffer f32[20, 20], %out0 : buffer f32[3, 20]) grid (p < 3) threads 1 {
    %0 = elem.constant 0.0 : f32<32>
    %1 = kernel.for t = 0 to 20 carry (%2 = %0) {
      %3 = kernel.load %in0[20*p + t] : f32
      %4 = kernel.load %in1[20*t + lane0] if (lane0 < 20) : f32<32>
      %5 = kernel.broadcast %3 : f32<32>
      %6 = elem.fma %5, %4, %2 : f32<32>
      kernel.yield %6
    }
    kernel.store %1, %out0[20*p + lane0] if (lane0 < 20)
  }
  kernel.func @amax_sum_exp_1(%in0 : buffer f32[3, 20], %out0 : buffer f32[3, 20]) grid (p < 3) threads 1 {
    %0 = kernel.scratch : buffer f32[20]
    %1 = elem.constant -inf : f32<32>
    %2 = kernel.load %in0[20*p + lane0] if (lane0 < 20) : f32<32>
    %3 = kernel.mask (lane0 < 20) : bool<32>
    %4 = elem.select %3, %2, %1 : f32<32>
    %5 = kernel.reduce %4 kind max lane 0 : f32
    %6 = elem.constant 0.0 : f32<8>
    %7 = kernel.for t = 0 to 2 carry (%8 = %6) {
      %9 = kernel.load %in0[20*p + 8*t + lane0] : f32<8>
      %10 = kernel.broadcast %5 : f32<8>
      %11 = elem.sub %9, %10 : f32<8>
      %12 = elem.exp %11 : f32<8>
      kernel.store %12, %0[8*t + lane0]
      %13 = elem.add %8, %12 : f32<8>
      kernel.yield %13
    }
    %14 = kernel.load %in0[20*p + lane0 + 16] if (lane0 < 4) : f32<8>
    %15 = kernel.broadcast %5 : f32<8>
    %16 = elem.sub %14, %15 : f32<8>
    %17 = elem.exp %16 : f32<8>
    kernel.store %17, %0[lane0 + 16] if (lane0 < 4)
    %18 = kernel.mask (lane0 < 4) : bool<8>
    %19 = elem.select %18, %17, %6 : f32<8>
    %20 = elem.add %7, %19 : f32<8>
    %21 = kernel.reduce %20 kind add lane 0 : f32
    %22 = elem.constant 1.0 : f32
    %23 = elem.div %22, %21 : f32
    %24 = kernel.load %0[lane0] if (lane0 < 20) : f32<32>
    %25 = kernel.broadcast %23 : f32<32>
    %26 = elem.mul %24, %25 : f32<32>
    kernel.store %26, %out0[20*p + lane0] if (lane0 < 20)
  }
  func.func @main(%x: !host.buffer<f32[3, 20]>) -> !host.buffer<f32[3, 20]> {
    %0 = host.literal weight "w0" in "weights-1.safetensors" : buffer f32[20, 20]
    %1 = host.place at 0 : buffer f32[3, 20]
    host.launch @matmul_0(%x, %0, %1)
    %2 = host.alloc : buffer f32[3, 20]
    host.launch @amax_sum_exp_1(%1, %2)
    host.free %1
    func.return %2 : !host.buffer<f32[3, 20]>
  }
}
