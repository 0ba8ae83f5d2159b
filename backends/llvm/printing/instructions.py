"""The ops that name an instruction, `kernel.dot` and `elem.intrinsic`: one call for each register of results."""

from __future__ import annotations

from collections.abc import Sequence

from xdsl.ir import Operation

from toroid.backends.llvm.printing import tiles
from toroid.backends.llvm.printing.function import Typed
from toroid.backends.llvm.printing.indices import Tile
from toroid.backends.llvm.printing.vectors import Vectors, mangled, operand, type_of, typed, vector_of, width_of
from toroid.dialects import elem, kernel
from toroid.dialects.core.dtypes import DType
from toroid.dialects.core.errors import CompileError
from toroid.dialects.core.instructions import Instruction
from toroid.dialects.core.machines import Target
from toroid.dialects.core.target import target_of
from toroid.dialects.core.types import dtype_of, tile_of
from toroid.dialects.elem.term import Term
from toroid.dialects.kernel import padded

_FLOATS = {DType.F16: "half", DType.BF16: "bfloat", DType.F32: "float", DType.F64: "double"}


def dot(vectors: Vectors, op: kernel.DotOp, machine: Target, lhs: Tile, rhs: Tile, addend: Tile) -> Tile:
    instruction = _instruction_of(op)
    height, width, depth = instruction.rows, instruction.columns, instruction.depth
    if not machine.has(instruction.needs):  # the program was scheduled for another processor, or saved on one
        (pairs,) = rhs.rows
        terms = [vectors.shuffle(pairs, None, range(term, width_of(pairs), depth)) for term in range(depth)]
        return tiles.dot(vectors, lhs, Tile((depth, width_of(terms[0])), terms), addend)
    starts = range(0, width_of(addend.rows[0]), width)
    rights = [_factor(vectors, _part(vectors, rhs.rows[0], left * depth, width * depth), 1) for left in starts]
    rows = []
    for top in range(0, len(addend.rows), height):
        band = _factor(vectors, _joined(vectors, lhs.rows[top : top + height]), width // height)
        blocks = []
        for left, right in zip(starts, rights, strict=True):
            sums = _joined(vectors, [_part(vectors, row, left, width) for row in addend.rows[top : top + height]])
            blocks.append(_added(vectors, op, instruction, sums, [band, right]))
        rows += [_joined(vectors, [_part(vectors, x, row * width, width) for x in blocks]) for row in range(height)]
    return Tile(addend.shape, rows)


def intrinsic(vectors: Vectors, op: elem.IntrinsicOp, machine: Target, operands: Sequence[Tile]) -> Tile:
    meaning, *inputs = operands
    if not op.llvm.data or (op.needs.data and not machine.has(op.needs.data)):
        return meaning
    dtype, width = dtype_of(op.result), width_of(meaning.rows[0])
    lanes = op.lanes.data or width
    name = f"@{op.llvm.data}" if op.lanes.data else f"@{op.llvm.data}.{mangled(dtype, width)}"

    def called(rows: Sequence[Term], start: int) -> Term:
        """A short register repeats its last lane, so that a tail rounds as the rest does."""
        picked = [min(lane, width - 1) for lane in range(start, start + lanes)]
        parts = [vectors.shuffle(x, None, picked) if width > 1 else vectors.splat(x, lanes) for x in rows]
        return _call(vectors, op, name, list(map(typed, parts)), like=parts[0])

    results = []
    for rows in zip(*(tile.rows for tile in inputs), strict=True):
        registers = [called(rows, start) for start in range(0, width, lanes)]
        results.append(_part(vectors, _joined(vectors, registers), 0, width))
    return Tile(meaning.shape, results)


def _instruction_of(op: kernel.DotOp) -> Instruction:
    found = next((each for each in target_of(op).usable_instructions if each.name == op.using.data), None)
    if found is None:
        raise CompileError(f"{op.name}: this machine has no instruction {op.using.data}", op)
    (rows, columns), depth = padded(tile_of(op.result).shape, 2), padded(tile_of(op.lhs).shape, 2)[1]
    fits = rows % found.rows == 0 and columns % found.columns == 0 and depth == found.depth
    if not fits or tuple(map(dtype_of, op.operands)) != (found.lhs, found.rhs, found.sum):
        wanted = f"{found.lhs}<{found.rows}, {found.depth}> by {found.rhs}<{found.columns * found.depth}>"
        raise CompileError(f"{op.name}: {found.name} multiplies blocks of {wanted} into {found.sum}", op)
    return found


def _added(vectors: Vectors, op: Operation, instruction: Instruction, sums: Term, factors: Sequence[Typed]) -> Term:
    factors = factors[::-1] if instruction.swaps else factors
    arguments = [typed(sums), *factors] if instruction.accumulates else list(factors)
    result = _call(vectors, op, f"@{instruction.llvm}", arguments, like=sums)
    return result if instruction.accumulates else sums + result


def _call(vectors: Vectors, op: Operation, name: str, arguments: Sequence[Typed], like: Term) -> Term:
    from toroid.backends.llvm.runtime.compiler import has_intrinsic  # the Triton target needs no llvmlite

    if not has_intrinsic(type_of(like), name, kinds := tuple(kind for kind, _ in arguments)):
        raise CompileError(f"{op.name}: LLVM has no intrinsic {name[1:]} that takes {', '.join(kinds)}", op)
    return vectors.term(vectors.function.call(type_of(like), name, arguments), like.dtype, width_of(like))


def _factor(vectors: Vectors, elements: Term, times: int) -> Typed:
    """So many copies, side by side. They are copied as one integer, which LLVM can broadcast as it loads it."""
    value, dtype = vectors.function.value, elements.dtype
    word = f"i{8 * dtype.size * width_of(elements)}"
    words = f"<{times} x {word}>"
    whole = value(f"bitcast {operand(vectors.to_bits(elements))} to {word}")
    first = value(f"insertelement {words} poison, {word} {whole}, i64 0")
    copies = value(f"shufflevector {words} {first}, {words} poison, <{times} x i32> zeroinitializer")
    register = vector_of(_FLOATS.get(dtype, f"i{8 * dtype.size}"), width_of(elements) * times)
    return register, value(f"bitcast {words} {copies} to {register}")


def _part(vectors: Vectors, row: Term, start: int, width: int) -> Term:
    return row if width == width_of(row) else vectors.shuffle(row, None, range(start, start + width))


def _joined(vectors: Vectors, parts: Sequence[Term]) -> Term:
    """Of vectors that are all as wide."""
    width, level = width_of(parts[0]), list(parts)
    while len(level) > 1:
        pairs = zip(level[::2], [*level[1::2], None], strict=False)
        level = [vectors.shuffle(left, right, range(2 * width_of(left))) for left, right in pairs]
    return _part(vectors, level[0], 0, width * len(parts))
