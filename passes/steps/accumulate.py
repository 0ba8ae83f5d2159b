"""Move an axis out of a reduction, and carry the partial results in a local.

                                     accumulate slice outside i as sums       %sums = local [8]
    for (i < 8)                                                               for (slice < 4 serial, i < 8)
      %d = sum over (slice < 4, k < 64) ...                =>                   %p = sum over (k < 64) ...
      store f(%d)                                                               %sums[i] = %p, + %sums[i] if slice >= 1
                                                                              for (sums_i < 8)
                                                                                store f(%sums[sums_i])

With `finish`, the second loop goes inside the first at that axis, and runs in the last slice, while the sums are in
cache.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

from xdsl.ir import SSAValue

from toroid.dialects import elem, loop, schedule
from toroid.dialects.core.types import dtype_of
from toroid.dialects.elem.term import Term
from toroid.dialects.index import ONE, ZERO, Expr, maximum, minimum
from toroid.dialects.index.extents import upper_bounds
from toroid.dialects.loop.kinds import OPEN, LoopKind
from toroid.passes.steps import places, tree
from toroid.passes.steps.places import Place
from toroid.passes.steps.tree import Axis, Body, Branch, Contraction, Loop, Nest, Node, Refused


@dataclass(frozen=True)
class _Parts:
    nest: Nest
    owner: Loop
    """The loop that the reduction stands in."""
    first: int
    """The first of its axes that the moved one will be outside of."""
    shared: int
    """The first of its axes that the finishing loop has a copy of."""
    moved: Place
    inputs: tuple[Node, ...]
    """What the reduction needs of the nodes before it."""


def check(nest: Nest, step: schedule.AccumulateOp) -> _Parts:
    moved = places.find(nest, step.axis.data)
    reduction, parent = moved.loop, moved.around[-1] if moved.around else None
    if not reduction.results:
        raise Refused(f"{moved.axis.name} is not an axis of a reduction")
    places.check_unordered(reduction)
    places.check_undecided(moved.axis)
    if not isinstance(parent, Loop) or not parent.is_plain or not parent.axes:
        raise Refused(f"the reduction over {moved.axis.name} does not stand directly in a plain loop")
    if tree.tensors_stored([reduction]) or any(axis.prefetches for axis in tree.axes_of(tree.inside([parent]))):
        raise Refused(f"the reduction over {moved.axis.name} stores too, or something round it prefetches")
    named = [name for name in (step.outside.data, step.finish.data) if name]
    nest, owner = places.in_one_loop(nest, [*dict.fromkeys([*named, parent.names[-1]])])
    if reduction not in owner.body.nodes:
        raise Refused(f"{step.outside.data} does not lie outside the reduction over {moved.axis.name}")
    first = owner.names.index(step.outside.data)
    shared = owner.names.index(step.finish.data) + 1 if step.finish.data else first
    if step.finish.data and shared <= first:
        raise Refused(f"to finish in {step.finish.data}, that must be {step.outside.data} or lie inside it")
    for axis in owner.axes[first:]:
        if axis.kind != OPEN:
            raise Refused(f"{axis.name} is {axis.kind} already")
    places.check_fresh(nest, [*places.prefixed(step.local.data, [*owner.names[shared:], "one"]).values()])
    return _Parts(nest, owner, first, shared, moved, _inputs(owner, reduction))


def _inputs(owner: Loop, reduction: Loop) -> tuple[Node, ...]:
    needed: list[Node] = [reduction]
    for node in reversed(owner.body.nodes[: owner.body.nodes.index(reduction)]):
        values, names = tree.values_read(needed), tree.names_in(needed)
        checks = tree.is_op(node, loop.CheckDivisorOp) and not values.isdisjoint(node.operands)
        binds = isinstance(node, tree.Bind) and node.name in names
        if checks or binds or not values.isdisjoint([*node.results, *tree.tensors_stored([node])]):
            if any(isinstance(each, Loop | tree.Store | tree.Local) for each in tree.inside([node])):
                raise Refused("the reduction needs the result of an earlier loop or store beside it")
            needed.insert(0, node)
    return tuple(needed[:-1])


def rewrite(_: Nest, step: schedule.AccumulateOp, parts: _Parts) -> Nest:
    owner, reduction, first, shared = parts.owner, parts.moved.loop, parts.first, parts.shared
    slices, rest = _taken_apart(parts.moved, f"{step.local.data}_one")
    index = [axis.position for axis in owner.axes[first:]]
    sums = [tree.new_local(dtype_of(x), (axis.most for axis in owner.axes[first:])) for x in reduction.results]
    tensors = [local.results[0] for local in sums]

    earlier = tuple(tree.load(tensor, index) for tensor in tensors)
    operands = (*(each.results[0] for each in earlier), *reduction.results)
    totals = tuple(tree.new_scalar(dtype_of(tensor)) for tensor in tensors)
    joined = tree.Formula(results=totals, operands=operands, compute=partial(combined, reduction))
    sides = Body((*earlier, joined), totals), Body((), reduction.results)
    total = Branch(results=totals, exprs=(slices.position - 1,), bodies=sides)
    used_where = _used_where(owner.body, reduction.results)
    stores = [
        replace(tree.store(x, t, index), used_where=used_where) for x, t in zip(total.results, tensors, strict=True)
    ]
    update = [*parts.inputs, rest, total, *stores]

    loads = [tree.load(tensor, index, result) for tensor, result in zip(tensors, reduction.results, strict=True)]
    after = tree.mapped(owner.body.nodes, lambda node: loads if node is reduction else [node])
    finish = places.renamed(
        [tree.plain_loop(owner.axes[shared:], after)], places.prefixed(step.local.data, owner.names[shared:])
    )
    if step.finish.data:
        inner = [
            tree.plain_loop(owner.axes[shared:], update),
            *tree.guarded([slices.position + 1 - slices.extent], finish),
        ]
        loops: Sequence[Node] = [tree.plain_loop([slices, *owner.axes[first:shared]], inner)]
    else:
        loops = [tree.plain_loop([slices, *owner.axes[first:]], update), *finish]
    return tree.replaced(parts.nest, owner, replace(owner, axes=owner.axes[:first]).with_nodes([*sums, *loops]))


def combined(reduction: Loop, terms: Sequence[Term]) -> list[Term]:
    """The terms are one state of all the loop's reductions, and then another."""
    kinds, half = [each.merged_by for each in reduction.reductions], len(terms) // 2
    pairs = zip(loop.shared_out(kinds, terms[:half]), loop.shared_out(kinds, terms[half:]), strict=True)
    return [term for (kind, first), (_, second) in pairs for term in kind.combine(first, second)]


def _taken_apart(moved: Place, unit: str) -> tuple[Axis, Loop]:
    """The moved axis, and what is left of the reduction. An empty reduction becomes one slice of no terms."""
    axis, rest = moved.axis, moved.loop.with_axis(moved.at)
    if isinstance(rest, Contraction):
        rest = replace(rest, exprs=(ZERO, ZERO))
    if not rest.axes:
        rest = replace(rest, axes=(Axis(unit, ONE, ONE, never_empty=True),))
    slices = replace(axis, kind=LoopKind("serial"), never_empty=True)
    if axis.never_empty:
        return slices, rest
    at = next((at for at, each in enumerate(rest.axes) if _empties_with(each, axis)), None)
    if at is None:
        at, first = 0, rest.axes[0]
        rest = rest.with_axis(0, replace(first, extent=minimum(first.extent, axis.extent * first.most)))
    rest = rest.with_axis(at, replace(rest.axes[at], never_empty=False))
    return replace(slices, extent=maximum(axis.extent, 1), most=maximum(axis.most, 1)), rest


def _empties_with(inner: Axis, outer: Axis) -> bool:
    """Return True if `inner` runs along the pieces that `outer` counts, and is cut short by their end."""
    lengths = (bound + outer.position * inner.factor for bound in upper_bounds(inner.extent))
    return inner.factor > 0 and any(length.ceildiv(inner.factor) == outer.extent for length in lengths)


def _used_where(body: Body, results: Sequence[SSAValue]) -> tuple[Expr, ...]:
    """Conditions that hold wherever the results, or plain arithmetic on them, are used at all."""
    values, users = set(results), list[Node]()
    for node in body.nodes:
        if tree.is_op(node, elem.ApplyOp) and not values.isdisjoint(node.operands):
            values.update(node.results)
        elif not values.isdisjoint(tree.values_read([node])):
            users.append(node)
    if len(users) != 1 or not isinstance(branch := users[0], Branch):
        return ()
    then, otherwise = (not values.isdisjoint({*tree.values_read(side.nodes), *side.yields}) for side in branch.bodies)
    if then and not otherwise:
        return branch.exprs
    return (-branch.exprs[0] - 1,) if otherwise and not then and len(branch.exprs) == 1 else ()
