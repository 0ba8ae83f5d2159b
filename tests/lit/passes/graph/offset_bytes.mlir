// RUN: toroid-opt %s --machine cascadelake -p offset-bytes | FileCheck %s
// RUN: toroid-opt %s --machine haswell -p offset-bytes | FileCheck %s --check-prefix=SIGNED
// RUN: toroid-opt %s --machine neoverse-n1 -p offset-bytes | FileCheck %s --check-prefix=SIGNED

// CHECK: elem.xor %{{.*}} : u8[32, 8]
// CHECK: graph.reduce %right kind add dims [0]
// CHECK: graph.matmul
// CHECK: elem.sub
// SIGNED-NOT: elem.xor
func.func @main(%a: !graph.tensor<i8[32, 8]>, %b: !graph.tensor<i8[8, 16]>) -> !graph.tensor<i32[32, 16]> {
  %left = elem.cast %a : i32[32, 8]
  %right = elem.cast %b : i32[8, 16]
  %y = graph.matmul %left, %right : i32[32, 16]
  func.return %y : !graph.tensor<i32[32, 16]>
}
