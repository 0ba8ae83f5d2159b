// RUN: toroid-opt %s --machine znver4 -p cpu -t asm | FileCheck %s --check-prefix ZEN4
// RUN: toroid-opt %s --machine haswell -p cpu -t asm | FileCheck %s --check-prefix HASWELL

// AVX-512 looks four bits up in a register. Zen prefetches into the first level of cache.
// ZEN4-DAG: prefetcht0
// ZEN4-DAG: vperm{{d|ps}}
// HASWELL-DAG: prefetcht1
// HASWELL-DAG: vcvtdq2ps
func.func @main(%x: !graph.tensor<i32[64, 256]>) -> !graph.tensor<f32[64, 256]> {
  %count = elem.constant 28 : i32[64, 256]
  %field = elem.shr %x, %count
  %y = elem.cast %field : f32[64, 256]
  func.return %y : !graph.tensor<f32[64, 256]>
}
schedule.nest "y" {
  schedule.split i by 256 into [row, point]
  schedule.prefetch in0 at row ahead row elements 16
}
