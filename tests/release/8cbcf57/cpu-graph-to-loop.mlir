builtin.module attributes {toroid.version = 1 : i64} {
  func.func @main(%x: !graph.tensor<f32[4, 16]> loc(unknown), %ids: !graph.tensor<i64[4]> loc(unknown)) -> (!graph.tensor<f32[1, 8, 24]>, !graph.tensor<f32[4, 24]>) attributes {toroid.frozen} {
    %0 = graph.literal weight "w0" in "9f52c9a10dd3.safetensors" : bf16[20, 16] loc("store.py":24:1)
    %1 = loop.nest (i < 4) into (%2 : i64[4]) {
      %3 = elem.constant 0 : i64 loc("store.py":24:1)
      loop.store %3, %2[i] loc("store.py":24:1)
    } loc("store.py":24:1)
    %4 = loop.nest (i < 4) into (%5 : bool[4]) {
      %6 = loop.load %ids[i] loc("store.py":24:1)
      %7 = loop.load %1[i] loc("store.py":24:1)
      %8 = elem.lt %6, %7 : bool loc("store.py":24:1)
      loop.store %8, %5[i] loc("store.py":24:1)
    } loc("store.py":24:1)
    %9 = loop.nest (i < 4) into (%10 : i64[4]) {
      %11 = elem.constant 20 : i64 loc("store.py":24:1)
      loop.store %11, %10[i] loc("store.py":24:1)
    } loc("store.py":24:1)
    %12 = loop.nest (i < 4) into (%13 : i64[4]) {
      %14 = loop.load %ids[i] loc("store.py":24:1)
      %15 = loop.load %9[i] loc("store.py":24:1)
      %16 = elem.add %14, %15 : i64 loc("store.py":24:1)
      loop.store %16, %13[i] loc("store.py":24:1)
    } loc("store.py":24:1)
    %17 = loop.nest (i < 4) into (%18 : i64[4]) {
      %19 = loop.load %4[i] loc("store.py":24:1)
      %20 = loop.load %12[i] loc("store.py":24:1)
      %21 = loop.load %ids[i] loc("store.py":24:1)
      %22 = elem.select %19, %20, %21 : i64 loc("store.py":24:1)
      loop.store %22, %18[i] loc("store.py":24:1)
    } loc("store.py":24:1)
    %23 = loop.nest (i < 4, j < 16) into (%24 : i64[4, 16]) {
      %25 = loop.load %17[i] loc("store.py":24:1)
      loop.store %25, %24[i, j] loc("store.py":24:1)
    } loc("store.py":24:1)
    %26 = loop.nest (i < 4, j < 16) into (%27 : bf16[4, 16]) {
      %28 = loop.load %23[i, j] loc("store.py":24:1)
      loop.index %28 as (k < 20) loc("store.py":24:1)
      %29 = loop.load %0[k, j] loc("store.py":24:1)
      loop.store %29, %27[i, j] loc("store.py":24:1)
    } loc("store.py":24:1)
    %30 = loop.nest (i < 4, j < 16) into (%31 : f32[4, 16]) {
      %32 = loop.load %26[i, j] loc("store.py":24:1)
      %33 = elem.cast %32 : f32 loc("store.py":24:1)
      loop.store %33, %31[i, j] loc("store.py":24:1)
    } loc("store.py":24:1)
    %34 = loop.nest (i < 4, j < 16) into (%35 : f32[4, 16]) {
      %36 = loop.load %x[i, j] loc("store.py":24:1)
      %37 = loop.load %30[i, j] loc("store.py":24:1)
      %38 = elem.add %36, %37 : f32 loc("store.py":24:1)
      loop.store %38, %35[i, j] loc("store.py":24:1)
    } loc("store.py":24:1)
    %39 = graph.literal weight "w1" in "9f52c9a10dd3.safetensors" : f8e5m2[16, 24] loc("store.py":24:1)
    %40 = loop.nest (i < 16, j < 24) into (%41 : f32[16, 24]) {
      %42 = loop.load %39[i, j] loc("store.py":24:1)
      %43 = elem.cast %42 : f32 loc("store.py":24:1)
      loop.store %43, %41[i, j] loc("store.py":24:1)
    } loc("store.py":24:1)
    %44 = loop.nest (i < 4, j < 24) into (%45 : f32[4, 24]) {
      %46 = loop.contract (k < 16) rows [i] columns [j] {
        %47 = loop.load %34[i, k] loc("store.py":24:1)
        loop.yield %47 loc("store.py":24:1)
      } by {
        %48 = loop.load %40[k, j] loc("store.py":24:1)
        loop.yield %48 loc("store.py":24:1)
      } loc("store.py":24:1)
      loop.store %46, %45[i, j] loc("store.py":24:1)
    } loc("store.py":24:1)
    %49 = loop.nest (i < 4) into (%50 : f32[4]) {
      %51 = loop.for (j < 24) reduce [max] {
        %52 = loop.load %44[i, j] loc("store.py":24:1)
        loop.yield %52 loc("store.py":24:1)
      } loc("store.py":24:1)
      loop.store %51, %50[i] loc("store.py":24:1)
    } loc("store.py":24:1)
    %53 = loop.nest (i < 4) into (%54 : f32[4, 1]) {
      %55 = loop.load %49[i] loc("store.py":24:1)
      loop.store %55, %54[i, 0] loc("store.py":24:1)
    } loc("store.py":24:1)
    %56 = loop.nest (i < 4, j < 24) into (%57 : f32[4, 24]) {
      %58 = loop.load %53[i, 0] loc("store.py":24:1)
      loop.store %58, %57[i, j] loc("store.py":24:1)
    } loc("store.py":24:1)
    %59 = loop.nest (i < 4, j < 24) into (%60 : f32[4, 24]) {
      %61 = loop.load %44[i, j] loc("store.py":24:1)
      %62 = loop.load %56[i, j] loc("store.py":24:1)
      %63 = elem.sub %61, %62 : f32 loc("store.py":24:1)
      loop.store %63, %60[i, j] loc("store.py":24:1)
    } loc("store.py":24:1)
    %64 = loop.nest (i < 4, j < 24) into (%65 : f32[4, 24]) {
      %66 = loop.load %59[i, j] loc("store.py":24:1)
      %67 = elem.exp %66 : f32 loc("store.py":24:1)
      loop.store %67, %65[i, j] loc("store.py":24:1)
    } loc("store.py":24:1)
    %68 = loop.nest (i < 4) into (%69 : f32[4]) {
      %70 = loop.for (j < 24) reduce [add] {
        %71 = loop.load %64[i, j] loc("store.py":24:1)
        loop.yield %71 loc("store.py":24:1)
      } loc("store.py":24:1)
      loop.store %70, %69[i] loc("store.py":24:1)
    } loc("store.py":24:1)
    %72 = loop.nest (i < 4) into (%73 : f32[4, 1]) {
      %74 = loop.load %68[i] loc("store.py":24:1)
      loop.store %74, %73[i, 0] loc("store.py":24:1)
    } loc("store.py":24:1)
    %75 = loop.nest (i < 4) into (%76 : f32[4, 1]) {
      %77 = elem.constant 1.0 : f32 loc("store.py":24:1)
      loop.store %77, %76[i, 0] loc("store.py":24:1)
    } loc("store.py":24:1)
    %78 = loop.nest (i < 4) into (%79 : f32[4, 1]) {
      %80 = loop.load %75[i, 0] loc("store.py":24:1)
      %81 = loop.load %72[i, 0] loc("store.py":24:1)
      %82 = elem.div %80, %81 : f32 loc("store.py":24:1)
      loop.store %82, %79[i, 0] loc("store.py":24:1)
    } loc("store.py":24:1)
    %83 = loop.nest (i < 4, j < 24) into (%84 : f32[4, 24]) {
      %85 = loop.load %78[i, 0] loc("store.py":24:1)
      loop.store %85, %84[i, j] loc("store.py":24:1)
    } loc("store.py":24:1)
    %86 = loop.nest (i < 4, j < 24) into (%87 : f32[4, 24]) {
      %88 = loop.load %64[i, j] loc("store.py":24:1)
      %89 = loop.load %83[i, j] loc("store.py":24:1)
      %90 = elem.mul %88, %89 : f32 loc("store.py":24:1)
      loop.store %90, %87[i, j] loc("store.py":24:1)
    } loc("store.py":24:1)
    %91 = loop.nest (i < 4, j < 24) into (%92 : f32[1, 4, 24]) {
      %93 = loop.load %86[i, j] loc("store.py":25:1)
      loop.store %93, %92[0, i, j] loc("store.py":25:1)
    } loc("store.py":25:1)
    %94 = graph.literal weight "w2" in "9f52c9a10dd3.safetensors" : f32[8, 4, 3] loc("store.py":25:1)
    %95 = loop.nest (i < 8, j < 3, k < 4) into (%96 : f32[8, 3, 4]) {
      %97 = loop.load %94[i, k, j] loc("store.py":25:1)
      loop.store %97, %96[i, j, k] loc("store.py":25:1)
    } loc("store.py":25:1)
    %98 = loop.nest (i < 8, j < 12) into (%99 : f32[1, 8, 12]) {
      %100 = loop.load %95[i, j floordiv 4, j mod 4] loc("store.py":25:1)
      loop.store %100, %99[0, i, j] loc("store.py":25:1)
    } loc("store.py":25:1)
    %101 = loop.nest (i < 24, j < 4) into (%102 : f32[1, 24, 4]) {
      %103 = loop.load %91[0, j, i] loc("store.py":25:1)
      loop.store %103, %102[0, i, j] loc("store.py":25:1)
    } loc("store.py":25:1)
    %104 = loop.nest (i < 26, j < 4) into (%105 : f32[1, 26, 4]) {
      %106 = loop.if (i >= 1, i < 25) {
        %107 = loop.load %101[0, i - 1, j] loc("store.py":25:1)
        loop.yield %107 loc("store.py":25:1)
      } else {
        %108 = elem.constant 0.0 : f32 loc("store.py":25:1)
        loop.yield %108 loc("store.py":25:1)
      } loc("store.py":25:1)
      loop.store %106, %105[0, i, j] loc("store.py":25:1)
    } loc("store.py":25:1)
    %109 = graph.barrier %104 : f32[1, 26, 4] loc("store.py":25:1)
    %110 = loop.nest (i < 24, j < 4, k < 3) into (%111 : f32[1, 24, 4, 3]) {
      %112 = loop.load %109[0, i + k, j] loc("store.py":25:1)
      loop.store %112, %111[0, i, j, k] loc("store.py":25:1)
    } loc("store.py":25:1)
    %113 = loop.nest (i < 24, j < 3, k < 4) into (%114 : f32[1, 24, 3, 4]) {
      %115 = loop.load %110[0, i, k, j] loc("store.py":25:1)
      loop.store %115, %114[0, i, j, k] loc("store.py":25:1)
    } loc("store.py":25:1)
    %116 = loop.nest (i < 24, j < 3, k < 4) into (%117 : f32[1, 24, 3, 1, 4]) {
      %118 = loop.load %113[0, i, j, k] loc("store.py":25:1)
      loop.store %118, %117[0, i, j, 0, k] loc("store.py":25:1)
    } loc("store.py":25:1)
    %119 = loop.nest (i < 24, j < 3, k < 4) into (%120 : f32[1, 1, 24, 3, 4]) {
      %121 = loop.load %116[0, i, j, 0, k] loc("store.py":25:1)
      loop.store %121, %120[0, 0, i, j, k] loc("store.py":25:1)
    } loc("store.py":25:1)
    %122 = loop.nest (i < 24, j < 12) into (%123 : f32[1, 1, 24, 12]) {
      %124 = loop.load %119[0, 0, i, j floordiv 4, j mod 4] loc("store.py":25:1)
      loop.store %124, %123[0, 0, i, j] loc("store.py":25:1)
    } loc("store.py":25:1)
    %125 = loop.nest (i < 12, j < 8) into (%126 : f32[1, 12, 8]) {
      %127 = loop.load %98[0, j, i] loc("store.py":25:1)
      loop.store %127, %126[0, i, j] loc("store.py":25:1)
    } loc("store.py":25:1)
    %128 = loop.nest (i < 12, j < 8) into (%129 : f32[1, 1, 12, 8]) {
      %130 = loop.load %125[0, i, j] loc("store.py":25:1)
      loop.store %130, %129[0, 0, i, j] loc("store.py":25:1)
    } loc("store.py":25:1)
    %131 = loop.nest (i < 24, j < 8) into (%132 : f32[1, 1, 24, 8]) {
      %133 = loop.contract (k < 12) rows [i] columns [j] {
        %134 = loop.load %122[0, 0, i, k] loc("store.py":25:1)
        loop.yield %134 loc("store.py":25:1)
      } by {
        %135 = loop.load %128[0, 0, k, j] loc("store.py":25:1)
        loop.yield %135 loc("store.py":25:1)
      } loc("store.py":25:1)
      loop.store %133, %132[0, 0, i, j] loc("store.py":25:1)
    } loc("store.py":25:1)
    %136 = loop.nest (i < 24, j < 8) into (%137 : f32[1, 24, 1, 8]) {
      %138 = loop.load %131[0, 0, i, j] loc("store.py":25:1)
      loop.store %138, %137[0, i, 0, j] loc("store.py":25:1)
    } loc("store.py":25:1)
    %139 = loop.nest (i < 24, j < 8) into (%140 : f32[1, 24, 8]) {
      %141 = loop.load %136[0, i, 0, j] loc("store.py":25:1)
      loop.store %141, %140[0, i, j] loc("store.py":25:1)
    } loc("store.py":25:1)
    %142 = loop.nest (i < 8, j < 24) into (%143 : f32[1, 8, 24]) {
      %144 = loop.load %139[0, j, i] loc("store.py":25:1)
      loop.store %144, %143[0, i, j] loc("store.py":25:1)
    } loc("store.py":25:1)
    %145 = loop.nest (i < 8, j < 24) into (%146 : f64[1, 8, 24]) {
      %147 = loop.load %142[0, i, j] loc("store.py":25:1)
      %148 = elem.cast %147 : f64 loc("store.py":25:1)
      loop.store %148, %146[0, i, j] loc("store.py":25:1)
    } loc("store.py":25:1)
    %149 = loop.nest (i < 24) into (%150 : f64[1, 8, 24]) {
      loop.for (j < 8) {
        %151 = loop.load %145[0, j, i] loc("store.py":25:1)
        %152 = loop.scan %151 kind add : f64 loc("store.py":25:1)
        loop.store %152, %150[0, j, i] loc("store.py":25:1)
      } loc("store.py":25:1)
    } loc("store.py":25:1)
    %153 = loop.nest (i < 8, j < 24) into (%154 : f32[1, 8, 24]) {
      %155 = loop.load %149[0, i, j] loc("store.py":25:1)
      %156 = elem.cast %155 : f32 loc("store.py":25:1)
      loop.store %156, %154[0, i, j] loc("store.py":25:1)
    } loc("store.py":25:1)
    %157 = loop.nest (i < 4, j < 24) into (%158 : f32[4, 24]) {
      %159 = elem.constant 0.0 : f32 loc("store.py":25:1)
      loop.store %159, %158[i, j] loc("store.py":25:1)
    } loc("store.py":25:1)
    %160 = loop.nest (i < 4, j < 24) into (%161 : f32[4, 24]) {
      %162 = loop.load %86[i, j] loc("store.py":25:1)
      %163 = loop.load %157[i, j] loc("store.py":25:1)
      %164 = elem.add %162, %163 : f32 loc("store.py":25:1)
      loop.store %164, %161[i, j] loc("store.py":25:1)
    } loc("store.py":25:1)
    %165 = loop.nest (i < 4, j < 24) into (%166 : bool[4, 24]) {
      %167 = loop.load %160[i, j] loc("store.py":25:1)
      %168 = elem.ne %167, %167 : bool loc("store.py":25:1)
      loop.store %168, %166[i, j] loc("store.py":25:1)
    } loc("store.py":25:1)
    %169 = loop.nest (i < 4, j < 24) into (%170 : i32[4, 24]) {
      %171 = loop.load %160[i, j] loc("store.py":25:1)
      %172 = elem.bitcast %171 : i32 loc("store.py":25:1)
      loop.store %172, %170[i, j] loc("store.py":25:1)
    } loc("store.py":25:1)
    %173 = loop.nest (i < 4, j < 24) into (%174 : i32[4, 24]) {
      %175 = elem.constant 31 : i32 loc("store.py":25:1)
      loop.store %175, %174[i, j] loc("store.py":25:1)
    } loc("store.py":25:1)
    %176 = loop.nest (i < 4, j < 24) into (%177 : i32[4, 24]) {
      %178 = loop.load %169[i, j] loc("store.py":25:1)
      %179 = loop.load %173[i, j] loc("store.py":25:1)
      %180 = elem.shr %178, %179 : i32 loc("store.py":25:1)
      loop.store %180, %177[i, j] loc("store.py":25:1)
    } loc("store.py":25:1)
    %181 = loop.nest (i < 4, j < 24) into (%182 : i32[4, 24]) {
      %183 = elem.constant 2147483647 : i32 loc("store.py":25:1)
      loop.store %183, %182[i, j] loc("store.py":25:1)
    } loc("store.py":25:1)
    %184 = loop.nest (i < 4, j < 24) into (%185 : i32[4, 24]) {
      %186 = loop.load %176[i, j] loc("store.py":25:1)
      %187 = loop.load %181[i, j] loc("store.py":25:1)
      %188 = elem.and %186, %187 : i32 loc("store.py":25:1)
      loop.store %188, %185[i, j] loc("store.py":25:1)
    } loc("store.py":25:1)
    %189 = loop.nest (i < 4, j < 24) into (%190 : i32[4, 24]) {
      %191 = loop.load %169[i, j] loc("store.py":25:1)
      %192 = loop.load %184[i, j] loc("store.py":25:1)
      %193 = elem.xor %191, %192 : i32 loc("store.py":25:1)
      loop.store %193, %190[i, j] loc("store.py":25:1)
    } loc("store.py":25:1)
    %194 = loop.nest (i < 4, j < 24) into (%195 : i32[4, 24]) {
      %196 = loop.load %165[i, j] loc("store.py":25:1)
      %197 = loop.load %181[i, j] loc("store.py":25:1)
      %198 = loop.load %189[i, j] loc("store.py":25:1)
      %199 = elem.select %196, %197, %198 : i32 loc("store.py":25:1)
      loop.store %199, %195[i, j] loc("store.py":25:1)
    } loc("store.py":25:1)
    %200 = loop.nest (i < 4, j < 24) into (%201 : i64[4, 24]) {
      %202 = loop.load %194[i, j] loc("store.py":25:1)
      %203 = elem.cast %202 : i64 loc("store.py":25:1)
      loop.store %203, %201[i, j] loc("store.py":25:1)
    } loc("store.py":25:1)
    %204 = loop.nest (i < 4, j < 24) into (%205 : i64[4, 24]) {
      %206 = elem.constant 32 : i64 loc("store.py":25:1)
      loop.store %206, %205[i, j] loc("store.py":25:1)
    } loc("store.py":25:1)
    %207 = loop.nest (i < 4, j < 24) into (%208 : i64[4, 24]) {
      %209 = loop.load %200[i, j] loc("store.py":25:1)
      %210 = loop.load %204[i, j] loc("store.py":25:1)
      %211 = elem.shl %209, %210 : i64 loc("store.py":25:1)
      loop.store %211, %208[i, j] loc("store.py":25:1)
    } loc("store.py":25:1)
    %212 = loop.nest (i < 4, j < 24) into (%213 : i64[4, 24]) {
      %214 = loop.value j : i64 loc("store.py":25:1)
      loop.store %214, %213[i, j] loc("store.py":25:1)
    } loc("store.py":25:1)
    %215 = loop.nest (i < 4, j < 24) into (%216 : i64[4, 24]) {
      %217 = loop.load %207[i, j] loc("store.py":25:1)
      %218 = loop.load %212[i, j] loc("store.py":25:1)
      %219 = elem.or %217, %218 : i64 loc("store.py":25:1)
      loop.store %219, %216[i, j] loc("store.py":25:1)
    } loc("store.py":25:1)
    %220 = loop.nest (i < 4) into (%221 : i64[4, 24]) {
      %222 = loop.local : i64[24] loc("store.py":25:1)
      loop.for (j < 24) {
        %223 = loop.load %215[i, j] loc("store.py":25:1)
        loop.store %223, %222[j] loc("store.py":25:1)
      } loc("store.py":25:1)
      %224 = loop.sort %222 : i64[24] loc("store.py":25:1)
      loop.for (k < 24) {
        %225 = loop.load %224[k] loc("store.py":25:1)
        loop.store %225, %221[i, k] loc("store.py":25:1)
      } loc("store.py":25:1)
    } loc("store.py":25:1)
    %226 = loop.nest (i < 4, j < 24) into (%227 : i64[4, 24]) {
      %228 = elem.constant 4294967295 : i64 loc("store.py":25:1)
      loop.store %228, %227[i, j] loc("store.py":25:1)
    } loc("store.py":25:1)
    %229 = loop.nest (i < 4, j < 24) into (%230 : i64[4, 24]) {
      %231 = loop.load %220[i, j] loc("store.py":25:1)
      %232 = loop.load %226[i, j] loc("store.py":25:1)
      %233 = elem.and %231, %232 : i64 loc("store.py":25:1)
      loop.store %233, %230[i, j] loc("store.py":25:1)
    } loc("store.py":25:1)
    %234 = loop.nest (i < 4, j < 24) into (%235 : f32[4, 24]) {
      %236 = loop.load %229[i, j] loc("store.py":25:1)
      loop.index %236 as (k < 24) loc("store.py":25:1)
      %237 = loop.load %86[i, k] loc("store.py":25:1)
      loop.store %237, %235[i, j] loc("store.py":25:1)
    } loc("store.py":25:1)
    func.return %153, %234 : !graph.tensor<f32[1, 8, 24]>, !graph.tensor<f32[4, 24]> loc(unknown)
  } loc(unknown)
} loc(unknown)
