"""The `kernel` dialect: a grid of programs that work on tiles of buffers. CPUs and GPUs share it.

    kernel.func @scale(%x : buffer f32[n], %y : buffer f32[n]) grid (p < (n + 15) floordiv 16) {
      %a = kernel.load %x[16*p + lane0] if (16*p + lane0 < n) : f32<16>
      %b = elem.add %a, %a : f32<16>
      kernel.store %b, %y[16*p + lane0] if (16*p + lane0 < n)
    }

An address is one index expression, counted in elements. In it, `lane0` is the position along the last
dimension of the op's tile, `lane1` along the one before, and `lane2` along the one before that.

Invariants:
- Programs may run in any order, and meet only in `kernel.atomic` and `kernel.sync`.
  A kernel sees its arguments and the sizes of `main`.
- Tile shapes are static, and only `kernel.broadcast` changes one without computing. An expression's
  lanes, and the tiles behind the names it uses, fit in its op's shape.
- A lane whose conditions don't all hold does not touch memory or fail a check; it loads zero.
- The bounds of `kernel.for` and the conditions of `kernel.if` are the same for all lanes.
- On a GPU a program is many threads, so a `kernel.barrier` must stand between a store and a load of one element.
- Every address that is used lies in its buffer. This is not checked: kernel IR is trusted code.
"""

from xdsl.ir import Dialect

from toroid.dialects.core.types import TileType
from toroid.dialects.kernel.foreign import ForeignBase, ForeignOp
from toroid.dialects.kernel.func import CallOp, ForOp, FuncOp, IfOp, Invocation, YieldOp, kernels_of
from toroid.dialects.kernel.lanes import LANES, Lanewise, TileShape, fits, joined_shape, padded, shuffle_pattern
from toroid.dialects.kernel.memory import (
    LINE_BYTES,
    Access,
    AtomicOp,
    BarrierOp,
    BlockLoadOp,
    LoadOp,
    PrefetchOp,
    ScratchOp,
    StoreOp,
    SyncOp,
    suits_descriptor,
)
from toroid.dialects.kernel.scopes import ranges_in
from toroid.dialects.kernel.tiles import (
    BindIndexOp,
    BroadcastOp,
    CheckDivisorOp,
    DotOp,
    MaskOp,
    ReduceOp,
    ScanOp,
    SortOp,
    ValueOp,
    can_fail,
    reduced_type,
)

__all__ = [
    "LANES",
    "LINE_BYTES",
    "Access",
    "AtomicOp",
    "BarrierOp",
    "BindIndexOp",
    "BlockLoadOp",
    "BroadcastOp",
    "CallOp",
    "CheckDivisorOp",
    "DotOp",
    "ForOp",
    "ForeignBase",
    "ForeignOp",
    "FuncOp",
    "IfOp",
    "Invocation",
    "Kernel",
    "Lanewise",
    "LoadOp",
    "MaskOp",
    "PrefetchOp",
    "ReduceOp",
    "ScanOp",
    "ScratchOp",
    "SortOp",
    "StoreOp",
    "SyncOp",
    "TileShape",
    "ValueOp",
    "YieldOp",
    "can_fail",
    "fits",
    "joined_shape",
    "kernels_of",
    "padded",
    "ranges_in",
    "reduced_type",
    "shuffle_pattern",
    "suits_descriptor",
]

Kernel = Dialect(
    "kernel",
    [
        CallOp,
        ForeignOp,
        ForOp,
        FuncOp,
        IfOp,
        YieldOp,
        AtomicOp,
        BarrierOp,
        BlockLoadOp,
        LoadOp,
        PrefetchOp,
        ScratchOp,
        StoreOp,
        SyncOp,
        BindIndexOp,
        BroadcastOp,
        CheckDivisorOp,
        DotOp,
        MaskOp,
        ReduceOp,
        ScanOp,
        SortOp,
        ValueOp,
    ],
    [TileType],
)
