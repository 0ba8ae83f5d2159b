builtin.module attributes {toroid.version = 1 : i64} {
  builtin.module @prepare {
    func.func @main() -> (!graph.tensor<bf16[20, 16]>, !graph.tensor<f8e5m2[1, 16, 32]>, !graph.tensor<f32[1, 12, 8]>) {
      %0 = graph.literal weight "w0" in "9f52c9a10dd3.safetensors" : bf16[20, 16] loc("store.py":24:1)
      %1 = graph.literal weight "w1" in "9f52c9a10dd3.safetensors" : f8e5m2[16, 24] loc("store.py":24:1)
      %2 = loop.nest (i < 1, j < 16, k < 32) into (%3 : f8e5m2[1, 16, 32]) {
        %4 = loop.if (32*i + k < 24) {
          %5 = loop.load %1[j, 32*i + k] loc("store.py":24:1)
          loop.yield %5 loc("store.py":24:1)
        } else {
          %6 = elem.constant 0.0 : f8e5m2 loc("store.py":24:1)
          loop.yield %6 loc("store.py":24:1)
        } loc("store.py":24:1)
        loop.store %4, %3[i, j, k] loc("store.py":24:1)
      } loc("store.py":24:1)
      %7 = graph.literal weight "w2" in "9f52c9a10dd3.safetensors" : f32[8, 4, 3] loc("store.py":25:1)
      %8 = loop.nest (i < 1, j < 12, k < 8) into (%9 : f32[1, 12, 8]) {
        %10 = loop.load %7[8*i + k, j floordiv 3, j mod 3] loc("store.py":25:1)
        loop.store %10, %9[i, 4*(j mod 3) + j floordiv 3, k] loc("store.py":25:1)
      } loc("store.py":25:1)
      func.return %0, %2, %8 : !graph.tensor<bf16[20, 16]>, !graph.tensor<f8e5m2[1, 16, 32]>, !graph.tensor<f32[1, 12, 8]> loc(unknown)
    } loc(unknown)
  } loc(unknown)
  func.func @main(%x: !graph.tensor<f32[4, 16]> loc(unknown), %ids: !graph.tensor<i64[4]> loc(unknown)) -> (!graph.tensor<f32[1, 8, 24]>, !graph.tensor<f32[4, 24]>) attributes {toroid.frozen} {
    %0, %1, %2 = graph.prepare callees [prepare] : bf16[20, 16], f8e5m2[1, 16, 32], f32[1, 12, 8] loc("store.py":24:1)
    %3 = loop.nest (i < 4) into (%4 : f32[4, 16]) {
      %5 = loop.load %ids[i] loc("store.py":24:1)
      %6 = elem.constant 0 : i64 loc("store.py":24:1)
      %7 = elem.lt %5, %6 : bool loc("store.py":24:1)
      %8 = elem.constant 20 : i64 loc("store.py":24:1)
      %9 = elem.add %5, %8 : i64 loc("store.py":24:1)
      %10 = elem.select %7, %9, %5 : i64 loc("store.py":24:1)
      loop.for (j < 16) {
        %11 = loop.load %x[i, j] loc("store.py":24:1)
        loop.index %10 as (k < 20) loc("store.py":24:1)
        %12 = loop.load %0[k, j] loc("store.py":24:1)
        %13 = elem.cast %12 : f32 loc("store.py":24:1)
        %14 = elem.add %11, %13 : f32 loc("store.py":24:1)
        loop.store %14, %4[i, j] loc("store.py":24:1)
      } loc("store.py":24:1)
    } loc("store.py":24:1)
    %15 = loop.nest (i < 4, j < 24) into (%16 : f32[4, 24]) {
      %17 = loop.contract (k < 16) rows [i] columns [j] {
        %18 = loop.load %3[i, k] loc("store.py":24:1)
        loop.yield %18 loc("store.py":24:1)
      } by {
        %19 = loop.load %1[j floordiv 32, k, j mod 32] loc("store.py":24:1)
        %20 = elem.cast %19 : f32 loc("store.py":24:1)
        loop.yield %20 loc("store.py":24:1)
      } loc("store.py":24:1)
      loop.store %17, %16[i, j] loc("store.py":24:1)
    } loc("store.py":24:1)
    %21, %22 = loop.nest (i < 4) into (%23 : f32[1, 26, 4], %24 : f32[4, 24]) {
      %25 = loop.local : f32[24] loc(fused["store.py":25:1, "store.py":24:1])
      %26 = loop.for (j < 24) reduce [max] {
        %27 = loop.load %15[i, j] loc("store.py":24:1)
        loop.yield %27 loc("store.py":24:1)
      } loc("store.py":24:1)
      %28 = loop.for (k < 24) reduce [add] {
        %29 = loop.load %15[i, k] loc("store.py":24:1)
        %30 = elem.sub %29, %26 : f32 loc("store.py":24:1)
        %31 = elem.exp %30 : f32 loc("store.py":24:1)
        loop.store %31, %25[k] loc("store.py":24:1)
        loop.yield %31 loc("store.py":24:1)
      } loc("store.py":24:1)
      %32 = elem.constant 1.0 : f32 loc("store.py":24:1)
      %33 = elem.div %32, %28 : f32 loc("store.py":24:1)
      loop.for (l < 26) {
        %34 = loop.if (l >= 1, l < 25) {
          %35 = loop.load %25[l - 1] loc("store.py":24:1)
          %36 = elem.mul %35, %33 : f32 loc("store.py":24:1)
          loop.yield %36 loc("store.py":25:1)
        } else {
          %37 = elem.constant 0.0 : f32 loc("store.py":25:1)
          loop.yield %37 loc("store.py":25:1)
        } loc("store.py":25:1)
        loop.store %34, %23[0, l, i] loc("store.py":25:1)
      } loc(fused["store.py":25:1, "store.py":24:1])
      %38 = loop.local : i64[24] loc("store.py":25:1)
      loop.for (p < 24) {
        %39 = loop.load %25[p] loc("store.py":24:1)
        %40 = elem.mul %39, %33 : f32 loc("store.py":24:1)
        %41 = elem.constant 0.0 : f32 loc("store.py":25:1)
        %42 = elem.add %40, %41 : f32 loc("store.py":25:1)
        %43 = elem.ne %42, %42 : bool loc("store.py":25:1)
        %44 = elem.constant 2147483647 : i32 loc("store.py":25:1)
        %45 = elem.bitcast %42 : i32 loc("store.py":25:1)
        %46 = elem.constant 31 : i32 loc("store.py":25:1)
        %47 = elem.shr %45, %46 : i32 loc("store.py":25:1)
        %48 = elem.and %47, %44 : i32 loc("store.py":25:1)
        %49 = elem.xor %45, %48 : i32 loc("store.py":25:1)
        %50 = elem.select %43, %44, %49 : i32 loc("store.py":25:1)
        %51 = elem.cast %50 : i64 loc("store.py":25:1)
        %52 = elem.constant 32 : i64 loc("store.py":25:1)
        %53 = elem.shl %51, %52 : i64 loc("store.py":25:1)
        %54 = loop.value p : i64 loc("store.py":25:1)
        %55 = elem.or %53, %54 : i64 loc("store.py":25:1)
        loop.store %55, %38[p] loc("store.py":25:1)
      } loc("store.py":25:1)
      %56 = loop.sort %38 : i64[24] loc("store.py":25:1)
      loop.for (q < 24) {
        %57 = loop.load %56[q] loc("store.py":25:1)
        %58 = elem.constant 4294967295 : i64 loc("store.py":25:1)
        %59 = elem.and %57, %58 : i64 loc("store.py":25:1)
        loop.index %59 as (r < 24) loc("store.py":25:1)
        %60 = loop.load %25[r] loc("store.py":24:1)
        %61 = elem.mul %60, %33 : f32 loc("store.py":24:1)
        loop.store %61, %24[i, q] loc("store.py":25:1)
      } loc(fused["store.py":25:1, "store.py":24:1])
    } loc(fused["store.py":25:1, "store.py":24:1])
    %62 = graph.barrier %21 : f32[1, 26, 4] loc("store.py":25:1)
    %63 = loop.nest (i < 24, j < 8) into (%64 : f32[1, 1, 24, 8]) {
      %65 = loop.contract (k < 12) rows [i] columns [j] {
        %66 = loop.load %62[0, i + k floordiv 4, k mod 4] loc("store.py":25:1)
        loop.yield %66 loc("store.py":25:1)
      } by {
        %67 = loop.load %2[j floordiv 8, k, j mod 8] loc("store.py":25:1)
        loop.yield %67 loc("store.py":25:1)
      } loc("store.py":25:1)
      loop.store %65, %64[0, 0, i, j] loc("store.py":25:1)
    } loc("store.py":25:1)
    %68 = loop.nest (i < 24) into (%69 : f32[1, 8, 24]) {
      loop.for (j < 8) {
        %70 = loop.load %63[0, 0, i, j] loc("store.py":25:1)
        %71 = elem.cast %70 : f64 loc("store.py":25:1)
        %72 = loop.scan %71 kind add : f64 loc("store.py":25:1)
        %73 = elem.cast %72 : f32 loc("store.py":25:1)
        loop.store %73, %69[0, j, i] loc("store.py":25:1)
      } loc("store.py":25:1)
    } loc("store.py":25:1)
    func.return %68, %22 : !graph.tensor<f32[1, 8, 24]>, !graph.tensor<f32[4, 24]> loc(unknown)
  } loc(unknown)
} loc(unknown)
