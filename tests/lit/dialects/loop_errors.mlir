// RUN: toroid-opt %s --split-input-file --verify-diagnostics

func.func @main(%x: !graph.tensor<f32[4]>, %h: !graph.tensor<bf16[4]>) {
  %y = loop.nest (i < 4) into (%out : f32[4]) {
    // expected-error@+1 {{the name j is not defined here}}
    %a = loop.load %x[j]
  }
  func.return
}

// -----

func.func @main(%x: !graph.tensor<f32[4]>, %h: !graph.tensor<bf16[4]>) {
  %y = loop.nest (i < 4) into (%out : f32[4]) {
    // expected-error@+1 {{expected 1 indices, found 2}}
    %a = loop.load %x[i, i]
  }
  func.return
}

// -----

func.func @main(%x: !graph.tensor<f32[4]>, %h: !graph.tensor<bf16[4]>) {
  // expected-error@+1 {{result 0 is never stored}}
  %y = loop.nest (i < 4) into (%out : f32[4]) {
    %a = loop.load %x[i]
  }
  func.return
}

// -----

func.func @main(%x: !graph.tensor<f32[4]>, %h: !graph.tensor<bf16[4]>) {
  %y = loop.nest (i < 4) into (%out : f32[4]) {
    %a = loop.load %x[i]
    loop.store %a, %out[i]
    // expected-error@+1 {{already has a store}}
    loop.store %a, %out[i]
  }
  func.return
}

// -----

func.func @main(%x: !graph.tensor<f32[4]>, %h: !graph.tensor<bf16[4]>) {
  %y = loop.nest (i < 4) into (%out : f32[4]) {
    // expected-error@+1 {{loaded before it is stored}}
    %a = loop.load %out[i]
    loop.store %a, %out[i]
  }
  func.return
}

// -----

func.func @main(%x: !graph.tensor<f32[4]>, %h: !graph.tensor<bf16[4]>) {
  %y = loop.nest (i < 4) into (%out : f32[4]) {
    %a = loop.load %x[i]
    // expected-error@+1 {{can store only to a result of the nest or to a local}}
    loop.store %a, %x[i]
  }
  func.return
}

// -----

func.func @main(%x: !graph.tensor<f32[4]>, %h: !graph.tensor<bf16[4]>) {
  %y = loop.nest (i < 4) into (%out : f32[4]) {
    %a = loop.load %h[i]
    // expected-error@+1 {{expected the element to be f32, found bf16}}
    loop.store %a, %out[i]
  }
  func.return
}

// -----

func.func @main(%x: !graph.tensor<f32[4]>, %h: !graph.tensor<bf16[4]>) {
  %y = loop.nest (i < 4) into (%out : f32[4]) {
    // expected-error@+1 {{the name i is taken}}
    loop.for (i < 2) {
    }
  }
  func.return
}

// -----

func.func @main(%x: !graph.tensor<f32[4]>, %h: !graph.tensor<bf16[4]>) {
  %y = loop.nest (i < 4) into (%out : f32[4]) {
    loop.for (j < 2) {
    }
    // expected-error@+1 {{bound twice in this nest}}
    loop.for (j < 2) {
    }
  }
  func.return
}

// -----

func.func @main(%x: !graph.tensor<f32[4]>, %h: !graph.tensor<bf16[4]>) {
  %y = loop.nest (i < 4) into (%out : f32[4]) {
    // expected-error@+1 {{an extent may mention only sizes}}
    loop.for (j < i) {
    }
  }
  func.return
}

// -----

func.func @main(%x: !graph.tensor<f32[4]>, %h: !graph.tensor<bf16[4]>) {
  %y = loop.nest (i < 4) into (%out : f32[4]) {
    // expected-error@+1 {{cast bf16 to f32 before accumulating it}}
    %a = loop.for (j < 4) reduce [add] {
      %b = loop.load %h[j]
      loop.yield %b
    }
  }
  func.return
}

// -----

func.func @main(%x: !graph.tensor<f32[4]>, %h: !graph.tensor<bf16[4]>) {
  %y = loop.nest (i < 4) into (%out : f32[4]) {
    %a = loop.load %x[i]
    // expected-error@+1 {{expected 0 yielded values, found 1}}
    loop.for (j < 4) {
      loop.yield %a
    }
  }
  func.return
}

// -----

func.func @main(%x: !graph.tensor<f32[4]>, %h: !graph.tensor<bf16[4]>) {
  %y = loop.nest (i < 4) into (%out : f32[4]) {
    %a = loop.load %x[i]
    // expected-error@+1 {{needs exactly one axis}}
    %b, %c = loop.for (j < 4, k < 4) reduce [argmax] {
      loop.yield %a
    }
  }
  func.return
}

// -----

func.func @main(%x: !graph.tensor<f32[4]>, %h: !graph.tensor<bf16[4]>) {
  %y = loop.nest (i < 4) into (%out : f32[4]) {
    %a = loop.load %x[i]
    // expected-error@+1 {{must stand directly in a loop.for}}
    %b = loop.scan %a kind add : f32
  }
  func.return
}

// -----

func.func @main(%x: !graph.tensor<f32[4]>, %h: !graph.tensor<bf16[4]>) {
  %y = loop.nest (i < 4) into (%out : f32[4]) {
    %a = loop.load %x[i]
    // expected-error@+1 {{a branch can't store}}
    %b = loop.if (i < 2) {
      loop.store %a, %out[i]
      loop.yield %a
    } else {
      loop.yield %a
    }
  }
  func.return
}

// -----

func.func @main(%x: !graph.tensor<f32[4]>, %h: !graph.tensor<bf16[4]>) {
  %y = loop.nest (i < 4) into (%out : f32[4]) {
    %a = loop.load %x[i]
    // expected-error@+1 {{expected what each branch yields to be f32, found nothing}}
    %b = loop.if (i < 2) {
      loop.yield %a
    }
  }
  func.return
}

// -----

func.func @main(%x: !graph.tensor<f32[4]>, %h: !graph.tensor<bf16[4]>) {
  %y = loop.nest (i < 4) into (%out : f32[4]) {
    %a = loop.load %x[i]
    // expected-error@+1 {{an index must be i64}}
    loop.index %a as (k < 4)
  }
  func.return
}

// -----

func.func @main(%x: !graph.tensor<f32[4]>, %h: !graph.tensor<bf16[4]>) {
  %y = loop.nest (i < 4) into (%out : f32[4]) {
    %a = loop.load %x[i]
    // expected-error@+1 {{must be an integer}}
    loop.check_divisor %a
  }
  func.return
}

// -----

func.func @main(%x: !graph.tensor<f32[4]>, %h: !graph.tensor<bf16[4]>) {
  %y = loop.nest (i < 4) into (%out : f32[4]) {
    // expected-error@+1 {{can't stand in a nest}}
    %a = elem.constant 0.0 : f32<8>
  }
  func.return
}

// -----

func.func @main(%x: !graph.tensor<f32[4]>, %h: !graph.tensor<bf16[4]>) {
  %y = loop.nest (i < 4) into (%out : f32[4]) {
    // expected-error@+1 {{the right operand depends on i}}
    %a = loop.contract (k < 4) rows [i] columns [] {
      %b = loop.load %x[k]
      loop.yield %b
    } by {
      %b = loop.load %x[i]
      loop.yield %b
    }
  }
  func.return
}

// -----

func.func @main(%x: !graph.tensor<f32[4]>, %h: !graph.tensor<bf16[4]>) {
  %y = loop.nest (i < 4) into (%out : f32[4]) {
    %a = loop.load %x[i]
    // expected-error@+1 {{uses a value from the rest of the nest}}
    %c = loop.contract (k < 4) rows [i] columns [] {
      loop.yield %a
    } by {
      loop.yield %a
    }
  }
  func.return
}
