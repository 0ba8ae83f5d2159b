"""The two drawings, as SVG: the graph in its fusion groups, and the memory plan."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from html import escape

from xdsl.ir import Operation, OpResult

from toroid.dialects import kernel, loop
from toroid.dialects.core.boundary import LibraryCall
from toroid.dialects.core.entry import Entry
from toroid.dialects.core.types import format_type, layout_of
from toroid.dialects.host.memory_plan import MemoryPlan
from toroid.passes.rewriting import tensors_read
from toroid.tools.explain.record import Recording, origins

Link = Callable[[Iterable[int]], str]
"""The attribute that ties an element to the source lines of some ops."""

_WIDTH, _ROW, _GAP, _LETTERS = 290, 16, 30, 41


@dataclass(eq=False)
class _Group:
    title: str
    ops: list[Operation] = field(default_factory=list)
    x: int = 0
    y: int = 0

    @property
    def height(self) -> int:
        return _ROW * len(self.ops) + 28


def _groups(recording: Recording) -> dict[Operation, _Group]:
    """Each op of the input goes with the last kernel that has it, or else with its first reader."""
    kernels, claimed = kernel.kernels_of(recording.output), dict[int, _Group]()
    for op in recording.entry.block.ops:
        if isinstance(op, kernel.Invocation | loop.NestOp | LibraryCall):
            named = isinstance(op, kernel.Invocation) and op.callee.data in kernels
            group = _Group(f"@{op.callee.data}" if named and isinstance(op, kernel.Invocation) else op.name)
            claimed.update(dict.fromkeys(origins(op), group))
    ops, home = list(Entry(recording.input).block.ops)[:-1], dict[Operation, _Group]()
    readers = defaultdict[Operation, list[Operation]](list)
    for op in ops:
        for value in tensors_read(op):
            readers[value.op if isinstance(value, OpResult) else op].append(op)
    for op in reversed(ops):
        own = (claimed[number] for number in sorted(origins(op)) if number in claimed)
        if found := next(own, None) or next((home[each] for each in readers[op] if each in home), None):
            home[op] = found
            found.ops.insert(0, op)
    return dict(reversed(home.items()))


def graph_picture(recording: Recording, link: Link) -> str:
    home, position = _groups(recording), {op: at for at, op in enumerate(Entry(recording.input).block.ops)}
    groups = sorted(set(home.values()), key=lambda group: position[group.ops[-1]])
    edges = dict.fromkeys(
        (home[x.op], home[op]) for op in home for x in tensors_read(op) if isinstance(x, OpResult) and x.op in home
    )
    feeders = defaultdict[_Group, list[_Group]](list)
    for source, reader in edges:
        feeders[reader] += [source] * (source is not reader)
    ranks, rows = dict[_Group, int](), defaultdict[int, list[_Group]](list)
    for group in groups:
        ranks[group] = max((ranks[each] + 1 for each in feeders[group] if each in ranks), default=0)
    for group in reversed(groups):  # one that needs nothing sits just above its first reader
        readers = [ranks[reader] for source, reader in edges if source is group and reader is not group]
        ranks[group] = max(min(readers) - 1, 0) if readers and not feeders[group] else ranks[group]
    for group in groups:
        rows[ranks[group]].append(group)
    bottom = 10
    for _, row in sorted(rows.items()):
        for at, group in enumerate(row):
            group.x, group.y = 70 + at * (_WIDTH + _GAP), bottom
        bottom += max(group.height for group in row) + _GAP
    width = 80 + max(map(len, rows.values()), default=0) * (_WIDTH + _GAP)
    arrows = (_arrow(a, b, ranks[b] - ranks[a]) for a, b in edges if a is not b)
    return (
        f'<svg width="{width}" height="{bottom}">{"".join(arrows)}{"".join(_box(each, link) for each in groups)}</svg>'
    )


def _arrow(source: _Group, reader: _Group, ranks: int) -> str:
    if ranks == 1 or source.x != reader.x:
        (x0, y0), (x1, y1) = (source.x + _WIDTH // 2, source.y + source.height), (reader.x + _WIDTH // 2, reader.y)
        return f'<path d="M{x0} {y0}C{x0} {y0 + _GAP} {x1} {y1 - _GAP} {x1} {y1}"/>'
    x, y0, y1, bulge = source.x, source.y + source.height - 8, reader.y + 8, min(20 + 8 * abs(ranks), 80)
    return f'<path d="M{x} {y0}C{x - bulge} {y0} {x - bulge} {y1} {x} {y1}"/>'


def _box(group: _Group, link: Link) -> str:
    rows = []
    for at, op in enumerate(group.ops):
        whole = f"{op.name} : {', '.join(map(format_type, op.result_types))}"
        text = f"<title>{escape(whole)}</title>{escape(whole[:_LETTERS])}"
        rows.append(f'<text x="8" y="{34 + _ROW * at}"{link(origins(op))}>{text}</text>')
    frame = f'<rect width="{_WIDTH}" height="{group.height}" rx="6"{link(n for op in group.ops for n in origins(op))}/>'
    title = f'<text class="title" x="8" y="17">{escape(group.title[:_LETTERS])}</text>'
    return f'<g class="group" transform="translate({group.x} {group.y})">{frame}{title}{"".join(rows)}</g>'


def memory_picture(entry: Entry, link: Link) -> str:
    """Time runs across, and offsets run down."""
    plan, width, height = MemoryPlan(entry), 900, 360
    places = [op for op in plan.places if not op.operands and op.result in plan.lives]
    lent = f" {len(plan.places) - len(places)} more lie in results or arguments that are idle." * (
        places != plan.places
    )
    if not places:
        return f"<p>There is no arena.{lent}</p>"
    times = sorted({at for op in places for at in (plan.lives[op.result].first, plan.lives[op.result].last)})
    step, scale, rectangles = width / len(times), height / max(plan.arena_bytes, 1), []
    for op in places:
        life, at, size = plan.lives[op.result], op.at.data.evaluate(entry.hints), plan.bytes_of(op.result)
        first, last = times.index(life.first), times.index(life.last)
        box = f'x="{first * step:.1f}" y="{at * scale:.1f}" width="{(last - first + 1) * step:.1f}"'
        tip = escape(f"{layout_of(op.result)}: {size} bytes at {at}")
        rectangles.append(
            f'<rect {box} height="{max(size * scale, 1):.1f}"{link(origins(op))}><title>{tip}</title></rect>'
        )
    summary = (
        f"The arena has {plan.arena_bytes:,} bytes for {len(places)} buffers, and needs at least {plan.lower_bound:,}."
    )
    picture = f'<svg class="memory" viewBox="0 0 {width} {height}">{"".join(rectangles)}</svg>'
    return f"<p>{summary}{lent} Time runs across, and offsets run down.</p>{picture}"
