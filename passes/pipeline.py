"""The passes by name, the named pipelines, and the loop that runs them."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Iterator, Mapping

from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass
from xdsl.utils.arg_spec import parse_pipeline
from xdsl.utils.exceptions import ArgSpecParseError

from toroid.dialects.core.subprograms import all_programs
from toroid.passes.context import PassContext
from toroid.passes.cpu.fuse_columns import FuseColumns
from toroid.passes.cpu.fuse_stencils import FuseStencils
from toroid.passes.cpu.pack_operands import PackOperands
from toroid.passes.cpu.pad_in_place import PadInPlace
from toroid.passes.cpu.prefetch import Prefetch
from toroid.passes.cpu.tile_cpu import TileForCpu
from toroid.passes.cse import CommonSubexpressions
from toroid.passes.dce import DeadCode
from toroid.passes.gpu.combine_launches import CombineLaunches
from toroid.passes.gpu.hint_caches import HintCaches
from toroid.passes.gpu.insert_barriers import InsertBarriers
from toroid.passes.gpu.launch_copies import LaunchCopies
from toroid.passes.gpu.launches import CaptureGraphs, Synchronize
from toroid.passes.gpu.narrow_indices import NarrowIndices
from toroid.passes.gpu.split_scans import SplitScans
from toroid.passes.gpu.tile_triton import TileForGpu
from toroid.passes.gpu.use_descriptors import UseDescriptors
from toroid.passes.gpu.use_tensor_cores import UseTensorCores
from toroid.passes.graph.apply_pdl import ApplyPdl
from toroid.passes.graph.apply_rules import ApplyRules
from toroid.passes.graph.call_libraries import CallLibraries
from toroid.passes.graph.chain_scatters import ChainScatters
from toroid.passes.graph.fold import Fold
from toroid.passes.graph.graph_to_loop import GraphToLoop
from toroid.passes.graph.merge_products import MergeProducts
from toroid.passes.graph.offset_bytes import OffsetBytes
from toroid.passes.graph.one_pass_reductions import OnePassReductions
from toroid.passes.graph.route_around import RouteAround
from toroid.passes.graph.trim_masked import TrimMasked
from toroid.passes.graph.winograd import Winograd
from toroid.passes.graph.write_in_place import WriteInPlace
from toroid.passes.host.bufferize import Bufferize
from toroid.passes.host.inspect_kernels import InspectKernels
from toroid.passes.host.order_kernels import OrderKernels
from toroid.passes.host.overlap_collectives import OverlapCollectives
from toroid.passes.host.reuse_buffers import ReuseBuffers
from toroid.passes.loop.check_bounds import CheckBounds
from toroid.passes.loop.concat_in_place import ConcatInPlace
from toroid.passes.loop.fuse import Fuse
from toroid.passes.loop.fuse_products import FuseProducts
from toroid.passes.loop.hoist_frozen import HoistFrozen
from toroid.passes.loop.hoist_invariants import HoistInvariants
from toroid.passes.loop.inline_producers import InlineProducers
from toroid.passes.loop.merge_loops import MergeLoops
from toroid.passes.loop.propagate_indices import PropagateIndices
from toroid.passes.loop.reorder_loops import ReorderLoops
from toroid.passes.loop.simplify_indices import SimplifyIndices
from toroid.passes.loop.split_axes import SplitAxes
from toroid.passes.loop.split_reductions import SplitReductions
from toroid.passes.loop.store_once import StoreOnce
from toroid.passes.steps.apply_schedule import ApplySchedule

CPU: tuple[ModulePass, ...] = (
    Fold(),
    CommonSubexpressions(),
    ApplyRules(),
    ChainScatters(),
    DeadCode(),
    WriteInPlace(),
    TrimMasked(),
    Winograd(),
    MergeProducts(),
    OffsetBytes(),
    CallLibraries(),
    RouteAround(),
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
    StoreOnce(),
    MergeLoops(),
    TileForCpu(),
    Prefetch(),
    OrderKernels(),
    OverlapCollectives(),
    Bufferize(),
    ReuseBuffers(),
)

TRITON: tuple[ModulePass, ...] = (
    Fold(),
    CommonSubexpressions(),
    ApplyRules(),
    ChainScatters(),
    DeadCode(),
    WriteInPlace(),
    MergeProducts(gpu=True),
    CallLibraries(),
    OnePassReductions(),
    SplitScans(),
    RouteAround(),
    GraphToLoop(),
    PropagateIndices(),
    InlineProducers(gpu=True),
    SimplifyIndices(),
    SplitAxes(),
    SplitReductions(gpu=True),
    ReorderLoops(),
    Fuse(gpu=True),
    FuseProducts(gpu=True),
    ConcatInPlace(),
    StoreOnce(),
    MergeLoops(),
    HoistInvariants(),
    TileForGpu(),
    OrderKernels(),
    OverlapCollectives(),
    CombineLaunches(),
    Bufferize(),
    LaunchCopies(),
    ReuseBuffers(borrow=False),
    UseDescriptors(fewest=1 << 22),
    UseTensorCores(),
    InsertBarriers(),
    HintCaches(),
    NarrowIndices(),
)

PIPELINES: Mapping[str, tuple[ModulePass, ...]] = {"cpu": CPU, "triton": TRITON}
PASSES: Mapping[str, type[ModulePass]] = {
    each.name: type(each)
    for each in (
        *CPU,
        *TRITON,
        Synchronize(),
        CaptureGraphs(),
        InspectKernels(),
        CheckBounds(),
        ApplySchedule(),
        ApplyPdl(""),
    )
}

PipelineSpec = str | ModulePass | Iterable[str | ModulePass]


_ITEM = re.compile(r"""(?:[^,{"]|"(?:\\.|[^"\\])*"|\{(?:[^}"]|"(?:\\.|[^"\\])*")*\}|[{"])+""")
_PLACE = re.compile(r"(?:^|\s)(before|after|instead of|without)\s+([\w-]+)$")


def resolve(
    spec: PipelineSpec,
    known: Mapping[str, type[ModulePass]] = PASSES,
    pipelines: Mapping[str, PipelineSpec] = PIPELINES,
) -> list[ModulePass]:
    """The passes that `toroid-opt -p` text, pass objects, or a list of both stand for.

    `before fuse`, `after fuse` and `instead of fuse` move the item that they follow to that place among the earlier
    ones, and `without fuse` drops a pass.
    """
    passes: list[ModulePass] = []
    latest: list[ModulePass] = []
    for item in _items(spec):
        place = _PLACE.search(item) if isinstance(item, str) else None
        if named := item[: place.start()].strip() if place and isinstance(item, str) else item:
            passes, latest = passes + latest, _named(named, known, pipelines)
        if place:
            passes, latest = _placed(passes, latest, place[1], place[2]), []
    return passes + latest


def _items(spec: PipelineSpec) -> Iterator[str | ModulePass]:
    if isinstance(spec, ModulePass):
        yield spec
    elif isinstance(spec, str):
        yield from (item.strip() for item in _ITEM.findall(spec))
    elif isinstance(spec, Iterable):
        yield from (item for part in spec for item in _items(part))
    else:
        raise TypeError(f"a pipeline is text, a pass object or a list of those, not {spec!r}")


def _named(
    item: str | ModulePass, known: Mapping[str, type[ModulePass]], pipelines: Mapping[str, PipelineSpec]
) -> list[ModulePass]:
    if isinstance(item, ModulePass):
        return [item]
    try:
        (parsed,) = parse_pipeline(item)
    except ArgSpecParseError as error:
        raise ValueError(f"can't read the pipeline {item!r}: {str(error).strip().splitlines()[-1].strip()}") from None
    if parsed.name in known:
        return [known[parsed.name].from_spec(parsed)]
    if parsed.name not in pipelines or parsed.parameters:
        raise ValueError(f"unknown pass '{parsed}'; choose from {', '.join([*pipelines, *known])}")
    others = {name: spec for name, spec in pipelines.items() if name != parsed.name}
    return resolve(pipelines[parsed.name], known, others)


def _placed(passes: list[ModulePass], moved: list[ModulePass], how: str, name: str) -> list[ModulePass]:
    if how == "without":
        passes, moved = passes + moved, []
    if (at := next((at for at, each in enumerate(passes) if each.name == name), None)) is None:
        raise ValueError(f"'{how} {name}': there is no such pass earlier in the pipeline; write cpu,PASS {how} {name}")
    return [*passes[: at + (how == "after")], *moved, *passes[at + (how != "before") :]]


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
