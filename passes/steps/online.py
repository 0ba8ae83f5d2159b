"""Take a reduction, and the loops and reductions that feed it, in one pass over blocks of columns.

    for (j < n) %s[j] = ...       online l by 512 as block     for (block < ceil(n/512) serial)
    %m = max over (k < n) %s[k]                                  for (j < 512) %s[j] = ...
    %t = sum over (l < n)                  =>                    %top = max(%top, max over (k < 512) %s[k])
      exp(%s[l] - %m) * %v[l]                                    %sum = %sum * exp(old %top - %top)
                                                                   + sum over (l < 512) exp(%s[l] - %top) * %v[...]
                                                               %m, %t = %top, %sum

Each reduction carries its result in a local. A term may depend on the maximum through `exp(x - max)`, and may then be
multiplied or divided by anything: `dependence.py` has the rules. What is left to do with the results comes after the
blocks, and so do the factors that need them, such as softmax's `1 / sum`. Values are equal over the reals. The running
maximum is kept finite, so that a block that is all masked adds zeros. On a GPU the weights may be rounded to f16 or
bf16 for the tensor cores. That then happens at the running maximum.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from xdsl.ir import SSAValue

from toroid.dialects import loop, schedule
from toroid.dialects.core.types import dtype_of
from toroid.dialects.elem.reductions import Reduction
from toroid.dialects.elem.term import Term
from toroid.dialects.index import Expr, maximum
from toroid.dialects.loop.kinds import LoopKind
from toroid.passes.steps import places, split, tree
from toroid.passes.steps.accumulate import combined
from toroid.passes.steps.columns import Columns, columns_of, narrowed
from toroid.passes.steps.dependence import Dependence
from toroid.passes.steps.tree import Access, Axis, Body, Branch, Formula, Local, Loop, Nest, Node, Refused, Store


@dataclass(frozen=True)
class _Plan:
    columns: Columns
    facts: Dependence
    before: Sequence[Node]
    """The part of the host's body that needs no column."""
    rest: Sequence[Node]


def check(nest: Nest, step: schedule.OnlineOp) -> _Plan:
    columns = columns_of(nest, step.axis.data)
    inner = list(tree.inside(columns.host.body.nodes))
    if any(isinstance(node, tree.Load) and node.tensor in nest.outputs for node in inner):
        raise Refused("the nest loads its own results")
    if any(axis.kind.order != "open" or axis.kind.lanes > 1 or axis.prefetches for axis in tree.axes_of(inner)):
        raise Refused("it must come before the steps that give the loops beside it their kinds")
    before, rest = list[Node](), list[Node]()
    for node in columns.host.body.nodes:
        made = {value for each in tree.inside(rest) for value in each.results} | tree.tensors_stored(rest)
        follows = not made.isdisjoint(tree.values_read([node])) or not tree.bound_in(rest).isdisjoint(
            tree.names_in([node])
        )
        has_columns = any(map(columns.name_in, tree.inside([node]))) or not columns.dims.keys().isdisjoint(node.results)
        (rest if follows or has_columns else before).append(node)
    name = step.block.data
    places.check_fresh(nest, [name, *places.prefixed(name, tree.bound_in(rest)).values()])
    return _Plan(columns, Dependence(columns, nest), before, rest)


def rewrite(nest: Nest, step: schedule.OnlineOp, plan: _Plan) -> Nest:
    columns, name = plan.columns, step.block.data
    blocks, within = split.pieces(columns.axis, step.by.data, name, "")
    if not blocks.never_empty:  # one block of no columns leaves the identities in the locals
        blocks = replace(blocks, extent=maximum(blocks.extent, 1), most=maximum(blocks.most, 1))
    blocks = replace(blocks, kind=LoopKind("serial"), never_empty=True)
    within = replace(within, never_empty=columns.axis.never_empty)
    writer = _Writer(nest, plan, blocks, within)
    each_block = tree.plain_loop([blocks], tree.mapped(plan.rest, writer.in_block))
    after = tree.mapped(plan.rest, writer.after_blocks)
    after = places.renamed(after, places.prefixed(name, tree.bound_in(after)))
    nodes = [*plan.before, *writer.carriers, each_block, *after]
    return tree.replaced(nest, columns.host, columns.host.with_nodes(nodes))


def _formula(operands: Sequence[SSAValue], compute: Callable[..., Term], result: SSAValue | None = None) -> Formula:
    results = (result or tree.new_scalar(dtype_of(operands[0])),)
    return Formula(results=results, operands=tuple(operands), compute=lambda terms: [compute(*terms)])


def _finite(top: Term) -> Term:
    return top.apply("max", float(np.finfo(top.dtype.numpy).min))


class _Writer:
    def __init__(self, nest: Nest, plan: _Plan, blocks: Axis, within: Axis) -> None:
        self.nest, self.columns, self.facts, self.blocks, self.within = nest, plan.columns, plan.facts, blocks, within
        self.carriers: list[Local] = []
        self.carried: dict[Loop, tuple[list[SSAValue], list[Expr]]] = {}
        """For each reduction: the locals of its results, and its index in them."""
        self.rescales: dict[SSAValue, SSAValue] = {}
        """For each maximum: what brings the earlier blocks' terms to the scale of this one."""
        self.factors = {
            x: tree.new_local(dtype_of(x).widened, ()).results[0] for x in self.columns.dims if x in self.facts.scaled
        }
        """For each local of scaled terms: one of a factor for each row."""
        for place in self.columns.places.values():
            rows = tree.axes_of(place.around[place.around.index(self.columns.host) + 1 :])
            self.carriers += (
                own := [tree.new_local(dtype_of(x), (row.most for row in rows)) for x in place.loop.results]
            )
            self.carried[place.loop] = [local.results[0] for local in own], [row.position for row in rows]

    def declared(self, local: Local) -> list[Node]:
        """A local of columns holds one block of them."""
        if (dim := self.columns.dims.get(tensor := local.results[0])) is None:
            return [local]
        shape = local.exprs[:dim], local.exprs[dim + 1 :]
        shrunk = replace(local, exprs=(*shape[0], self.within.most, *shape[1]))
        return [
            shrunk,
            *(
                [replace(local, results=(self.factors[tensor],), exprs=shape[0] + shape[1])]
                if tensor in self.factors
                else []
            ),
        ]

    def in_block(self, node: Node) -> Sequence[Node] | None:
        """What is done for each block: all that needs no final result, and stores none."""
        if isinstance(node, Local):
            return self.declared(node)
        if not isinstance(node, Loop) or (name := self.columns.name_in(node)) is None:
            is_final = isinstance(node, Store) and node.tensor in self.nest.outputs
            return [] if is_final or self.facts.is_late(node) else None
        bodies = tuple(replace(body, nodes=tree.mapped(body.nodes, self._term)) for body in node.bodies)
        start = self.blocks.position * self.within.factor if self.blocks.most != 1 else Expr.of(0)
        partial_ = narrowed(replace(node, bodies=bodies), self.columns, start, replace(self.within, name=name))
        nodes, rescales = self._factors(
            node, lambda exp: tree.alias(exp.results[0], self.rescales[self.facts.shift_of(exp).top]), late=False
        )
        return [*nodes, partial_, *self._carry(node, rescales)]

    def _term(self, node: Node) -> list[Node] | None:
        """Shifted by the running maximum, and without the factors that come late."""
        if node.results and (shift := self.facts.shifts.get(node.results[0])):
            return [_formula([node.operands[0], shift.top], lambda x, top: x - _finite(top), node.results[0])]
        if node.results and node.results[0] in self.facts.scaled and not self.facts.late.isdisjoint(node.operands):
            return [tree.alias(node.results[0], next(x for x in node.operands if x in self.facts.scaled))]
        return [] if self.facts.is_late(node) else None

    def _factors(
        self, node: Loop, of_exp: Callable[[Node], Node], *, late: bool
    ) -> tuple[list[Node], Mapping[int, SSAValue]]:
        """Work out, once for the row, what the scaled terms of a loop are still to be multiplied by.

        Each scaled value stands for its own factor here. Returns the factor of each result that has one.
        """
        nodes, scaled = list[Node](), self.facts.scaled
        for each in (each for body in node.bodies for each in body.nodes):
            if isinstance(each, Access) and each.tensor in self.factors:
                dim = self.columns.dims[each.tensor]
                nodes.append(
                    replace(each, tensor=self.factors[each.tensor], exprs=each.exprs[:dim] + each.exprs[dim + 1 :])
                )
            elif not each.results or each.results[0] not in scaled:
                nodes += [each] if late and self.facts.is_for_the_row(each) else []
            elif each.operands[0] in self.facts.shifts:
                nodes.append(of_exp(each))
            elif late and not self.facts.late.isdisjoint(each.operands):
                nodes.append(each)
            else:
                nodes.append(tree.alias(each.results[0], next(x for x in each.operands if x in scaled)))
        yields = [(at, value) for body in node.bodies for at, value in enumerate(body.yields) if value in scaled]
        copies = {at: tree.alias(tree.new_scalar(dtype_of(value)), value) for at, value in yields}
        return [*nodes, *copies.values()], {at: copy.results[0] for at, copy in copies.items()}

    def _carry(self, node: Loop, rescales: Mapping[int, SSAValue]) -> list[Node]:
        """Join a block's results with those before it. They then go by the names of the reduction's results."""
        tensors, index = self.carried[node]
        if not tensors:
            return []
        loads = [tree.load(tensor, index) for tensor in tensors]
        identities = [kind.identities([dtype_of(x) for x in parts]) for kind, parts in _groups(node)]
        firsts = [value for group in identities for value in group]
        earlier = tree.otherwise(
            [self.blocks.position - 1], Body(tuple(loads), tuple(x.results[0] for x in loads)), firsts
        )
        nodes, old = list(earlier.nodes), list(earlier.yields)
        for at, rescale in rescales.items():
            nodes.append(_formula([old[at], rescale], lambda total, by: total * by.cast(total.dtype)))
            old[at] = nodes[-1].results[0]
        nodes.append(Formula(results=node.results, operands=(*old, *node.results), compute=partial(combined, node)))
        for previous, result, tensor in zip(old, node.results, tensors, strict=True):
            nodes.append(tree.store(result, tensor, index))
            if result in self.facts.maxima:
                nodes.append(_formula([previous, result], lambda a, b: (_finite(a) - _finite(b)).apply("exp")))
                self.rescales[result] = nodes[-1].results[0]
        return nodes

    def after_blocks(self, node: Node) -> Sequence[Node] | None:
        """The same body once more, with the carried results in place of the loops over the columns."""
        if isinstance(node, Local):
            return self.declared(node)
        if not isinstance(node, Loop) or self.columns.name_in(node) is None:
            return None

        def of_exp(exp: Node) -> Node:
            shift = self.facts.shift_of(exp)
            return _formula(
                [shift.top, shift.subtracted], lambda top, by: (_finite(top) - by).apply("exp"), exp.results[0]
            )

        nodes, factors = self._factors(node, of_exp, late=True)
        tensors, index = self.carried[node]
        for at, (tensor, result) in enumerate(zip(tensors, node.results, strict=True)):
            nodes.append(tree.load(tensor, index, result))
            if at in factors:
                total = _formula([result, factors[at]], lambda total, by: total * by.cast(total.dtype))
                sides = Body((total,), total.results), Body((), (result,))
                nodes.append(Branch(results=(result,), exprs=(self.columns.axis.extent - 1,), bodies=sides))
        return nodes


def _groups(node: Loop) -> list[tuple[Reduction, list[SSAValue]]]:
    return loop.shared_out([each.merged_by for each in node.reductions], node.results)
