// RUN: toroid-opt %s --split-input-file --machine avx2 -p 'inspect-kernels{nan=true}' | FileCheck %s

// CHECK: %e = elem.exp
// CHECK-NEXT: graph.inspect %e "elem.exp" flags [nan]
// Must not fire: nothing in it is defined.
// CHECK-NEXT: graph.empty
// CHECK-NEXT: func.return
func.func @main(%x: !graph.tensor<f32[8]>) -> !graph.tensor<f32[8]> {
  %e = elem.exp %x
  %nothing = graph.empty : f32[8]
  func.return %e : !graph.tensor<f32[8]>
}
