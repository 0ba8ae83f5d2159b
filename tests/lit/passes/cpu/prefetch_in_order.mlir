// RUN: toroid-opt %s --machine znver5 -p cpu | FileCheck %s
// RUN: toroid-opt %s --machine haswell -p cpu | FileCheck %s --check-prefix OTHER

// CHECK: kernel.prefetch %in0 at {{.*}} + 1024 lines
// CHECK: kernel.prefetch %out0 at {{.*}} + 1024 lines
// Must not fire: the hardware of other processors is left to it.
// OTHER-NOT: kernel.prefetch
func.func @main(%x: !graph.tensor<f32[1048576]>) -> !graph.tensor<f32[1048576]> {
  %y = elem.neg %x
  func.return %y : !graph.tensor<f32[1048576]>
}
