// RUN: not toroid-opt %s --split-input-file 2>%t.errors | FileCheck %s --check-prefix GOOD
// RUN: FileCheck %s < %t.errors
// RUN: not toroid-opt %s --split-input-file --verify-diagnostics 2>&1 | FileCheck %s --check-prefix SURPLUS
// SURPLUS: unexpected: {{.*}}errors.mlir:10:3: error

// CHECK: errors.mlir:10:3: error: elem.exp: does not take i32
// CHECK-NEXT: %y = elem.exp %x
// CHECK-NEXT: ^
func.func @main(%x: !graph.tensor<i32[8]>) {
  %y = elem.exp %x
  func.return
}

// -----

// GOOD: @main(%fine
func.func @main(%fine: !graph.tensor<i32[8]>) {
  func.return
}

// -----

// CHECK-NEXT: errors.mlir:25:8: error: Unexpected character
func.func @main() {
  %y = ~
}

// -----

// A part with only comments is no error.
// CHECK-NOT: error:
