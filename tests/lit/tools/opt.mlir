// RUN: toroid-opt --list-passes | FileCheck %s --check-prefix LIST
// LIST: fuse {{ *}}Fuse producers
// LIST: cpu {{ *}}A pipeline

// RUN: toroid-opt --print-pipeline cpu | FileCheck %s --check-prefix PIPELINE
// PIPELINE: fold,{{.*}},tile-cpu,{{.*}},bufferize,reuse-buffers

// RUN: toroid-opt %s -p fold,graph-to-loop,'fuse{horizontal=false}' --print-between-passes --time-passes 2>%t.times | FileCheck %s --check-prefix BETWEEN
// BETWEEN: // IR after fold:
// BETWEEN: elem.exp %x
// BETWEEN: // IR after graph-to-loop:
// RUN: FileCheck %s --check-prefix TIMES < %t.times
// TIMES: ms  fold
// TIMES: ms  fuse

// RUN: toroid-opt %s -p cpu -o %t.once
// RUN: toroid-opt %t.once -p cpu | diff %t.once -

// RUN: toroid-opt %s -p graph-to-loop --print-debuginfo | FileCheck %s --check-prefix WHERE
// WHERE: elem.exp %{{.*}} : f32 loc("{{.*}}opt.mlir":{{[0-9]+}}:3)

// RUN: toroid-opt %s --load %S/Inputs/exp_to_tanh.py -p exp-to-tanh,cpu | FileCheck %s --check-prefix LOADED
// LOADED: elem.tanh

// RUN: not toroid-opt %s -p nope 2>&1 | FileCheck %s --check-prefix UNKNOWN
// UNKNOWN: toroid-opt: error: unknown pass 'nope'

// RUN: not toroid-opt %s -t asm 2>&1 | FileCheck %s --check-prefix EARLY
// EARLY: opt.mlir:{{[0-9]+}}:3: error: elem.exp must be lowered

// RUN: not toroid-opt %t.missing 2>&1 | FileCheck %s --check-prefix MISSING
// MISSING: toroid-opt: error: {{.*}}missing: No such file

func.func @main(%x: !graph.tensor<f32[8]>) -> !graph.tensor<f32[8]> {
  %y = elem.exp %x
  func.return %y : !graph.tensor<f32[8]>
}
