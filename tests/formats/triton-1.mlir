builtin.module attributes {toroid.version = 1 : i64} {
  kernel.func @matmul_0(%in0 : buffer f32[3, 20], %in1 : buffer f32[20, 20], %out0 : buffer f32[3, 20]) grid (p < 2) warps 8 reach 640 {
    %0 = elem.constant 0.0 : f32<32, 32>
    %1 = kernel.load %in0[20*((32*p + lane1) floordiv 20) + lane0] if (32*p + lane1 < 60, lane0 < 20) : f32<32, 32>
    %2 = kernel.load %in1[20*lane0 + (32*p + lane1) mod 20] if (32*p + lane1 < 60, lane0 < 20) reuse again : f32<32, 32>
    %3 = elem.fma %1, %2, %0 : f32<32, 32>
    %4 = kernel.reduce %3 kind add lane 0 : f32<32, 1>
    kernel.store %4, %out0[32*p + lane1] if (32*p + lane1 < 60)
  }
  kernel.func @amax_sum_exp_1(%in0 : buffer f32[3, 20], %out0 : buffer f32[3, 20]) grid () warps 1 reach 91 {
    %0 = elem.constant -inf : f32<4, 32>
    %1 = kernel.load %in0[20*lane1 + lane0] if (lane1 < 3, lane0 < 20) reuse last : f32<4, 32>
    %2 = kernel.mask (lane0 < 20) : bool<32>
    %3 = kernel.broadcast %2 : bool<4, 32>
    %4 = elem.select %3, %1, %0 : f32<4, 32>
    %5 = kernel.reduce %4 kind max lane 0 : f32<4, 1>
    %6 = elem.constant 0.0 : f32<4, 32>
    %7 = kernel.broadcast %5 : f32<4, 32>
    %8 = elem.sub %1, %7 : f32<4, 32>
    %9 = elem.exp %8 : f32<4, 32>
    %10 = elem.select %3, %9, %6 : f32<4, 32>
    %11 = kernel.reduce %10 kind add lane 0 : f32<4, 1>
    %12 = elem.constant 1.0 : f32<4, 1>
    %13 = elem.div %12, %11 : f32<4, 1>
    %14 = kernel.broadcast %13 : f32<4, 32>
    %15 = elem.mul %9, %14 : f32<4, 32>
    kernel.store %15, %out0[20*lane1 + lane0] if (lane1 < 3, lane0 < 20)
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
