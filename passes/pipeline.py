"""The passes by name, the named pipelines, and the loop that runs them."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping

from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass
from xdsl.utils.arg_spec import parse_pipeline
from xdsl.utils.exceptions import ArgSpecParseError

from toroid.dialects.subprograms import all_programs
from toroid.passes.context import PassContext
from toroid.passes.cse import CommonSubexpressions
from toroid.passes.dce import DeadCode
from toroid.passes.gpu.barriers import InsertBarriers
from toroid.passes.gpu.cache_hints import HintCaches
from toroid.passes.gpu.copies import LaunchCopies
from toroid.passes.gpu.descriptors import UseDescriptors
from toroid.passes.gpu.launches import CaptureGraphs, Synchronize
from toroid.passes.gpu.narrow import NarrowIndices
from toroid.passes.gpu.tile import TileForGpu
from toroid.passes.graph.fold import Fold
from toroid.passes.graph.one_pass import OnePassReductions
from toroid.passes.graph.to_loop import GraphToLoop
from toroid.passes.host.bufferize import Bufferize
from toroid.passes.host.order import OrderKernels
from toroid.passes.host.reuse_buffers import ReuseBuffers
from toroid.passes.kernel.combine import CombineLaunches
from toroid.passes.kernel.prefetch import Prefetch
from toroid.passes.kernel.tile_cpu import TileForCpu
from toroid.passes.loop.concat_in_place import ConcatInPlace
from toroid.passes.loop.frozen import HoistFrozen
from toroid.passes.loop.fuse import Fuse
from toroid.passes.loop.fuse_columns import FuseColumns
from toroid.passes.loop.fuse_products import FuseProducts
from toroid.passes.loop.fuse_stencils import FuseStencils
from toroid.passes.loop.hoist import HoistInvariants
from toroid.passes.loop.inline import InlineProducers
from toroid.passes.loop.merge import MergeLoops
from toroid.passes.loop.pack import PackOperands
from toroid.passes.loop.pad_in_place import PadInPlace
from toroid.passes.loop.propagate import PropagateIndices
from toroid.passes.loop.reorder import ReorderLoops
from toroid.passes.loop.simplify_indices import SimplifyIndices
from toroid.passes.loop.split_axes import SplitAxes
from toroid.passes.loop.split_reductions import SplitReductions

CPU: tuple[ModulePass, ...] = (
    Fold(),
    CommonSubexpressions(),
    DeadCode(),
    GraphToLoop(),
    PropagateIndices(),
    InlineProducers(),
    SimplifyIndices(),
    SplitAxes(),
    ReorderLoops(),
    PackOperands(),
    HoistFrozen(),
    SplitReductions(),
    Fuse(),
    FuseProducts(),
    FuseColumns(),
    FuseStencils(),
    ConcatInPlace(),
    PadInPlace(),
    MergeLoops(),
    TileForCpu(),
    Prefetch(),
    OrderKernels(),
    Bufferize(),
    ReuseBuffers(),
)

TRITON: tuple[ModulePass, ...] = (
    Fold(),
    CommonSubexpressions(),
    DeadCode(),
    OnePassReductions(),
    GraphToLoop(),
    PropagateIndices(),
    InlineProducers(gpu=True),
    SimplifyIndices(),
    SplitAxes(),
    SplitReductions(gpu=True),
    ReorderLoops(),
    Fuse(gpu=True),
    ConcatInPlace(),
    MergeLoops(),
    HoistInvariants(),
    TileForGpu(),
    OrderKernels(),
    CombineLaunches(),
    Bufferize(),
    LaunchCopies(),
    ReuseBuffers(borrow=False),
    UseDescriptors(),
    InsertBarriers(),
    HintCaches(),
    NarrowIndices(),
)

PIPELINES: Mapping[str, tuple[ModulePass, ...]] = {"cpu": CPU, "triton": TRITON}
PASSES: Mapping[str, type[ModulePass]] = {
    each.name: type(each) for each in (*CPU, *TRITON, Synchronize(), CaptureGraphs())
}

PipelineSpec = str | ModulePass | Iterable[str | ModulePass]


def resolve(spec: PipelineSpec, known: Mapping[str, type[ModulePass]] = PASSES) -> list[ModulePass]:
    """The passes that `toroid-opt -p` text, pass objects, or a list of both stand for."""
    if isinstance(spec, ModulePass):
        return [spec]
    if not isinstance(spec, str):
        if not isinstance(spec, Iterable):
            raise TypeError(f"a pipeline is text, a pass object or a list of those, not {spec!r}")
        return [each for part in spec for each in resolve(part, known)]
    try:
        items = list(parse_pipeline(spec))
    except ArgSpecParseError as error:
        raise ValueError(f"can't read the pipeline {spec!r}: {str(error).strip().splitlines()[-1].strip()}") from None
    passes: list[ModulePass] = []
    for item in items:
        if item.name in known:
            passes.append(known[item.name].from_spec(item))
        elif item.name in PIPELINES and not item.parameters:
            passes += PIPELINES[item.name]
        else:
            raise ValueError(f"unknown pass '{item}'; choose from {', '.join([*PIPELINES, *known])}")
    return passes


def run(
    passes: Iterable[ModulePass],
    context: PassContext,
    module: ModuleOp,
    after_each: Callable[[ModulePass], None] | None = None,
) -> None:
    for each in passes:
        for program in list(all_programs(module)):
            each.apply(context, program)
        if after_each is not None:
            after_each(each)
