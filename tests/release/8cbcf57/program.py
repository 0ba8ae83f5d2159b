"""A user's program, written against release 8cbcf57, that uses each of its public names. It must never be edited."""

import numpy as np
import torch

import toroid
from toroid.extend import (
    Backend,
    DType,
    Entry,
    Expr,
    GraphBuilder,
    ModulePass,
    Op,
    Template,
    TensorType,
    Unsupported,
    constant_of,
    counts,
    dependences,
    elem,
    graph,
    host,
    kernel,
    layout_of,
    liveness,
    loop,
    lowering,
    ranges,
    reads,
    remark,
    replace,
    replace_results,
    writes,
)
from toroid.passes.choices import (
    Choices,
    FusionCandidate,
    GpuTile,
    InlineCandidate,
    MatmulBlocking,
    MatmulShape,
    ReductionForm,
    ReductionShape,
)
from toroid.passes.loop.copier import Copier


@lowering("aten.hardsigmoid")
def hardsigmoid(call, x):
    if x.dtype is not DType.F32:
        raise Unsupported("other types")
    return (x / 6 + 0.5).apply("max", 0).apply("min", 1)


class DoubleByAdding(ModulePass):
    name = "double-by-adding"

    def apply(self, ctx, module):
        entry = Entry(module)
        for op in entry.block.ops:
            if isinstance(op, elem.ApplyOp) and op.FUNCTION.name == "mul" and constant_of(op.operands[1]) == 2:
                x = GraphBuilder.before(op, entry).term(op.operands[0])
                remark(ctx, op, "doubled by adding")
                replace_results(op, [(x + x).value])
            elif isinstance(op, graph.TransposeOp):
                result = TensorType.of(layout_of(op.result).dtype, layout_of(op.result).shape)
                replace(op, graph.TransposeOp.make([op.input], [result], dims=op.dims.data))


class CopyNests(ModulePass):
    name = "copy-nests"

    def apply(self, ctx, module):
        entry = Entry(module)
        assert len(dependences(module)) and len(liveness(module))
        for nest in [op for op in entry.block.ops if isinstance(op, loop.NestOp)]:
            assert isinstance(nest, Op) and counts(nest, module).bytes_written > 0 and len(writes(nest)) == 1
            assert all(ranges(nest).proves(i + Expr.of(0)) for access in reads(nest) for i in access.index)
            replace(nest, Copier.of_nest(nest, entry).rebuild(nest))


class ProgramForEachPoint(Template):
    name = "points"

    def configurations(self, site):
        return ["scalar"] if len(site.nest.axes.data) == 1 and site.nest.axes.data[0].extent == 7 else []

    def build(self, site, configuration, tiler, grid):
        grid.add_axis(site.nest.axes.data[0])
        tiler.block(site.nest.block, grid.scope)


class Negating(Backend):
    name = "negating"

    def compile(self, module):
        assert [op.name for op in Entry(module).block.ops] == ["elem.neg", "func.return"]
        return lambda x: [-x]


class Mine(Choices):
    def should_inline(self, candidate):
        assert isinstance(candidate, InlineCandidate) and candidate.cost >= 0
        return super().should_inline(candidate)

    def can_fuse(self, candidate):
        assert isinstance(candidate, FusionCandidate)
        return False

    def matmul_blocking(self, shape):
        assert isinstance(shape, MatmulShape) and (shape.m, shape.n, shape.k) == (24, 40, 16)
        return MatmulBlocking(3, 8, 2, 1, 8)

    def reduction_form(self, shape) -> ReductionForm:
        assert isinstance(shape, ReductionShape)
        return "looped"

    def reduction_tiles(self, shape, form, element_bytes):
        return [GpuTile((2, 16), 1)]


def tiles(program):
    return {str(op.result.type.shape) for op in program.module.walk() if isinstance(op, kernel.LoadOp | kernel.DotOp)}


def main():
    def f(x, w):
        return torch.nn.functional.hardsigmoid(x @ w.t()) * 2

    x, w = torch.randn(24, 16), torch.randn(40, 16)
    choices = Mine(toroid.Target.named("avx2"), toroid.Gpu.named("sm_90"))
    pipeline = "cpu,double-by-adding after fold,copy-nests after inline-producers"
    options = {"load": [__file__], "choices": choices, "pipeline": pipeline, "fallback": "error"}
    program = toroid.compile(toroid.from_torch(f, (x, w), load=[__file__]), **options)
    assert isinstance(program, toroid.Program) and isinstance(choices, toroid.Choices)
    assert "(3, 8)" in tiles(program), "the blocking is obeyed"
    assert sum(isinstance(op, host.LaunchOp) for op in program.module.walk()) >= 2, "the refusal to fuse is obeyed"
    program.save("f.toroid")
    for each in (program, toroid.load("f.toroid"), torch.compile(f, backend="toroid", options=options)):
        torch.testing.assert_close(each(x, w), f(x, w))

    sums = toroid.compile(toroid.from_torch(lambda x: x.sum(1), [w.t().contiguous()]), target="triton", choices=choices)
    assert "(2, 16)" in tiles(sums) and "@triton.jit" in sums.source

    negate = toroid.from_torch(torch.neg, [torch.ones(7)])
    assert tiles(toroid.compile(negate, load=[__file__], choices="Choices")) == {"()"}, "the template is obeyed"
    assert toroid.compile(negate, load=[__file__], target="negating")(np.ones(7, np.float32)).sum() == -7

    try:
        toroid.compile("func.func @main(")
    except toroid.CompileError as error:
        assert ":1:" in str(error)
    else:
        raise AssertionError("bad text compiled")
    toroid.release_memory()
