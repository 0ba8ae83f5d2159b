"""A processor's dot instructions, as data. The `use` step picks one, and a new one is one more row."""

from __future__ import annotations

import re
from dataclasses import dataclass

from toroid.dialects.core.dtypes import DType


@dataclass(frozen=True)
class Instruction:
    """It means `sum[row, column] += lhs[row, term] * rhs[column, term]`, for each of `depth` terms.

    Each of the three is one register, in row-major order. `lhs` is repeated until it is as long as `rhs`.
    """

    name: str
    lhs: DType
    rhs: DType
    sum: DType
    depth: int
    columns: int
    llvm: str
    """An intrinsic that takes the sum and the two factors."""
    needs: str
    """A feature of the processor, as LLVM names it."""
    rows: int = 1
    accumulates: bool = True
    """If not, the intrinsic takes only the factors, and its result is added to the sum."""
    swaps: bool = False
    """Whether the intrinsic takes the right factor first."""

    def __post_init__(self) -> None:
        for field in ("lhs", "rhs", "sum"):
            object.__setattr__(self, field, DType(getattr(self, field)))
        if self.name == "dot" or not re.fullmatch(r"[A-Za-z_]\w*", self.name, re.ASCII):
            raise ValueError(f"an instruction can't be named {self.name!r}")
        if not re.fullmatch(r"llvm\.[\w.]+", self.llvm, re.ASCII):
            raise ValueError(f"{self.name}: expected an intrinsic such as llvm.x86.avx2.pmadd.wd, found {self.llvm!r}")
        if not {self.depth, self.columns, 2 * self.rows} <= {2, 4, 8, 16, 32, 64} or self.rows > self.columns:
            raise ValueError(f"{self.name}: depth and columns are powers of two from 2 to 64, and rows divides columns")
        if self.sum.widened is not self.sum or not (self.sum.holds(self.lhs) and self.sum.holds(self.rhs)):
            raise ValueError(f"{self.name}: products of {self.lhs} and {self.rhs} can't be summed in {self.sum}")

    def takes(self, lhs: DType, rhs: DType, total: DType) -> bool:
        """Whether factors of these types can be given to it unchanged."""
        return self.lhs.holds(lhs) and self.rhs.holds(rhs) and self.sum is total


_BYTES = DType.I8, DType.I8, DType.I32
_UNSIGNED_BY_SIGNED = DType.U8, DType.I8, DType.I32
_SIGNED_BY_UNSIGNED = DType.I8, DType.U8, DType.I32
_WORDS = DType.I16, DType.I16, DType.I32
_BF16 = DType.BF16, DType.BF16, DType.F32

INSTRUCTIONS = (
    # x86's `vpmaddubsw` is missing because it saturates.
    Instruction("vpmaddwd256", *_WORDS, 2, 8, "llvm.x86.avx2.pmadd.wd", "avx2", accumulates=False),
    Instruction("vpmaddwd512", *_WORDS, 2, 16, "llvm.x86.avx512.pmaddw.d.512", "avx512bw", accumulates=False),
    Instruction("vpdpwssd256", *_WORDS, 2, 8, "llvm.x86.avx512.vpdpwssd.256", "avxvnni"),
    Instruction("vpdpwssd512", *_WORDS, 2, 16, "llvm.x86.avx512.vpdpwssd.512", "avx512vnni"),
    Instruction("vpdpbusd256", *_UNSIGNED_BY_SIGNED, 4, 8, "llvm.x86.avx512.vpdpbusd.256", "avxvnni"),
    Instruction("vpdpbusd512", *_UNSIGNED_BY_SIGNED, 4, 16, "llvm.x86.avx512.vpdpbusd.512", "avx512vnni"),
    Instruction("vpdpbusd256r", *_SIGNED_BY_UNSIGNED, 4, 8, "llvm.x86.avx512.vpdpbusd.256", "avxvnni", swaps=True),
    Instruction("vpdpbusd512r", *_SIGNED_BY_UNSIGNED, 4, 16, "llvm.x86.avx512.vpdpbusd.512", "avx512vnni", swaps=True),
    Instruction("vdpbf16ps512", *_BF16, 2, 16, "llvm.x86.avx512bf16.dpbf16ps.512", "avx512bf16"),
    Instruction("sdot", *_BYTES, 4, 4, "llvm.aarch64.neon.sdot.v4i32.v16i8", "dotprod"),
    Instruction("smmla", *_BYTES, 8, 2, "llvm.aarch64.neon.smmla.v4i32.v16i8", "i8mm", rows=2),
    Instruction("bfdot", *_BF16, 2, 4, "llvm.aarch64.neon.bfdot.v4f32.v8bf16", "bf16"),
)
