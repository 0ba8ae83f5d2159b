"""Seeded random PyTorch programs."""

from __future__ import annotations

import ast
import math
import random
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from toroid.tools.fuzz import steps

_SIZES = (1, 2, 3, 4, 5, 7, 8, 12, 16, 17, 32, 33, 48, 70, 130)
_LARGEST_TENSOR = 12_000
_LONGEST_COSTLY_DIMENSION = 200
"""For a matrix product or a sort."""
_FLOATS = (*[torch.float32] * 8, torch.float64, torch.float64, torch.bfloat16, torch.bfloat16, torch.float16)
_INTEGERS = (torch.int64, torch.int32, torch.int16, torch.int8, torch.uint8, torch.bool)
_ONLY_CAST = (torch.float8_e5m2, torch.float8_e4m3fn, torch.uint16, torch.uint32, torch.uint64)
_NUMBERS = (0, 1, -1, 2, 3, 0.0, -0.0, 1.0, 0.5, 0.1, -1.7, 1e-3, 300.0)
_SCOPE = {"torch": torch, "F": torch.nn.functional, "inf": math.inf}
_REFUSALS = (RuntimeError, IndexError, ValueError, TypeError, ZeroDivisionError)

Function = Callable[..., Sequence[Tensor]]


def copied(tensor: Tensor) -> Tensor:
    """On the default device, and with the same strides, gaps included."""
    return torch.empty_strided(tensor.shape, tensor.stride(), dtype=tensor.dtype).copy_(tensor)


def names_in(expression: str) -> set[str]:
    return {node.id for node in ast.walk(ast.parse(expression)) if isinstance(node, ast.Name)}


@dataclass(frozen=True)
class Program:
    inputs: Mapping[str, Tensor]
    lines: Mapping[str, str]
    """The expression for each name, in order."""
    outputs: Sequence[str]
    has_gradients: bool = False

    @property
    def source(self) -> str:
        body = "".join(f"    {name} = {expression}\n" for name, expression in self.lines.items())
        return f"def program({', '.join(self.inputs)}):\n{body}    return [{', '.join(self.outputs)}]\n"

    def arguments(self) -> list[Tensor]:
        return [copied(tensor) for tensor in self.inputs.values()]

    def function(self, wrap: Callable[[Function], Function] = lambda function: function) -> Function:
        """It returns the outputs, and then any gradients. `wrap` may compile the part that gives the outputs."""
        scope: dict[str, Any] = dict(_SCOPE)
        exec(self.source, scope)
        forward = wrap(scope["program"])
        return (lambda *arguments: _with_gradients(forward, arguments)) if self.has_gradients else forward

    def values(self) -> dict[str, Tensor]:
        """Of every name, in eager."""
        values = dict(zip(self.inputs, self.arguments(), strict=True))
        for name, expression in self.lines.items():
            values[name] = eval(expression, _SCOPE | values)
        return values

    def is_finite(self) -> bool:
        """Return True if no value is infinite or NaN, but for the `-inf` that a line asks for."""
        values = (x for name, x in self.values().items() if "inf" not in self.lines.get(name, ""))
        return all(x.double().isfinite().all() for x in values)


def _with_gradients(forward: Function, arguments: Sequence[Tensor]) -> list[Tensor]:
    with torch.enable_grad():
        leaves = [x.detach().requires_grad_(x.is_floating_point()) for x in arguments]
        outputs = forward(*leaves)
        # An argument that is returned gets that gradient outside the compiled graph, and so in another order of adding.
        roots, wanted = [y for y in outputs if y.grad_fn is not None], [x for x in leaves if x.requires_grad]
        weights = [(torch.arange(y.numel()).view(y.shape) % 4 * 2 - 3).to(y.dtype) for y in roots]
        gradients = torch.autograd.grad(roots, wanted, weights, materialize_grads=True) if roots else ()
    return [y.detach() for y in (*outputs, *gradients)]


class _Writer(ast.NodeTransformer):
    """Draws a program a line at a time, and runs each in eager to see whether it fits."""

    def __init__(self, seed: int) -> None:
        self.random, self.generator = random.Random(seed), torch.Generator().manual_seed(seed)
        self.sizes = self.random.sample(_SIZES, 3)
        self.style = self.random.choice(["whole", "real", "real", "special"])
        self.has_gradients = self.random.random() < 0.15
        self.inputs: dict[str, Tensor] = {}
        self.lines: dict[str, str] = {}
        self.values: dict[str, Tensor] = {}
        self._drawn: dict[str, Tensor] = {}
        """The arguments that the line in hand would add."""
        self._dtype = torch.float32

    def program(self) -> Program:
        shape = self.random.choices(self.sizes, k=self.random.choice([1, 2, 2, 3, 3, 4]))
        while math.prod(shape) > _LARGEST_TENSOR:
            shape.pop(0)
        is_float = self.has_gradients or self.random.random() < 0.85
        self._argument(self._tensor(shape, self.random.choice(_FLOATS if is_float else _INTEGERS)))
        self._keep_arguments()
        length = self.random.randint(1, 4 if self.has_gradients else 9)
        while len(self.lines) < length:
            self._try_a_line()
        outputs = {list(self.lines)[-1], *self.random.choices(list(self.values), k=self.random.randint(0, 2))}
        return Program(self.inputs, self.lines, sorted(outputs), self.has_gradients)

    def _try_a_line(self) -> None:
        draw, self._drawn = self.random, {}
        (group,) = draw.choices(list(steps.WEIGHTS), list(steps.WEIGHTS.values()))
        step, names = draw.choice(group.strip().splitlines()), list(self.values)
        a = draw.choice((list(self.lines) or names)[-2:] if draw.random() < 0.8 else names)
        tensor, self._dtype = self.values[a], self.values[a].dtype
        if (group is steps.CONTRACTIONS or "sort" in step) and max((1, *tensor.shape)) > _LONGEST_COSTLY_DIMENSION:
            return
        b = self._partner(tensor) if "{b}" in step else a
        if group is steps.MUTATIONS and not self._may_write(a, b if "{b}" in step else None):
            return
        d, e = (draw.randrange(max(tensor.dim(), 1)) for _ in range(2))
        dtype = draw.choice(_FLOATS[7:] + _INTEGERS + (_ONLY_CAST if ").to(" in step else ()))
        numbers = {"n": draw.randint(1, 3), "m": draw.choice(self.sizes), "c": draw.choice(_NUMBERS)}
        try:
            expression = ast.unparse(self.visit(ast.parse(step.format(a=a, b=b, d=d, e=e, t=dtype, **numbers))))
            scope = {name: tensor.clone() for name, tensor in self._drawn.items()}
            result = eval(expression, _SCOPE | self.values | scope)
        except _REFUSALS:
            return
        if 0 < result.numel() <= _LARGEST_TENSOR:
            self._keep_arguments()
            name = f"t{len(self.lines)}"
            self.lines[name] = expression
            self.values[name] = result

    def _may_write(self, target: str, source: str | None) -> bool:
        """Eager leaves a write undefined if it overlaps itself or what it reads."""
        if self.has_gradients or any("unfold" in line or "expand" in line for line in self.lines.values()):
            return False
        owners = [self.values[name].untyped_storage().data_ptr() for name in (target, source) if name in self.values]
        return len(set(owners)) == len(owners)

    def _partner(self, tensor: Tensor) -> str:
        """A value that broadcasts to a tensor."""
        fitting = [name for name, x in self.values.items() if x.shape == tensor.shape[tensor.dim() - x.dim() :]]
        if self.random.random() < 0.5:
            return self.random.choice(fitting)
        shape = [1 if self.random.random() < 0.2 else size for size in tensor.shape]
        dtype = tensor.dtype if self.random.random() < 0.85 else self.random.choice(_FLOATS + _INTEGERS)
        return self._argument(self._tensor(shape, dtype))

    def visit_Call(self, node: ast.Call) -> ast.AST:
        name = node.func.id if isinstance(node.func, ast.Name) else None
        if name not in ("new", "positions"):
            return self.generic_visit(node)
        sizes = eval(ast.unparse(ast.List(node.args)), dict(self.values))
        if math.prod(sizes[1:] if name == "positions" else sizes) > 2 * _LARGEST_TENSOR:
            raise ValueError("too large")
        if name == "new":
            return ast.Name(self._argument(self._tensor(sizes, self._dtype)))
        return ast.Name(self._argument(torch.randint(sizes[0], sizes[1:], generator=self.generator)))

    def _argument(self, tensor: Tensor) -> str:
        name = f"x{len(self.inputs) + len(self._drawn)}"
        self._drawn[name] = tensor
        return name

    def _keep_arguments(self) -> None:
        self.inputs |= self._drawn
        self.values |= {name: copied(tensor) for name, tensor in self._drawn.items()}

    def _tensor(self, shape: Sequence[int], dtype: torch.dtype) -> Tensor:
        """Now and then with its dimensions in another order, or with gaps."""
        order = list(range(len(shape)))
        if self.random.random() < 0.25:
            self.random.shuffle(order)
        step = self.random.choice([1, 1, 1, 1, 2])
        stored = self._elements([*(shape[dim] for dim in order), step], dtype)
        return stored[..., 0].permute([order.index(dim) for dim in range(len(shape))])

    def _elements(self, shape: Sequence[int], dtype: torch.dtype) -> Tensor:
        if dtype is torch.bool:
            return torch.randint(2, shape, generator=self.generator).bool()
        if self.style == "whole" or not dtype.is_floating_point:
            elements = torch.randint(-4, 5, shape, generator=self.generator).to(dtype)
        else:
            scale = self.random.choice([1, 1, 1, 1, 1e-3, 0.1, 30])
            elements = (torch.randn(shape, dtype=torch.float64, generator=self.generator) * scale).to(dtype)
        if self.style == "special":
            specials = torch.tensor(_special_values(dtype), dtype=dtype)
            count = self.random.choice([1, 3, elements.numel() // 16 + 1])
            places = torch.randint(elements.numel(), (count,), generator=self.generator)
            elements.view(-1)[places] = specials[torch.randint(len(specials), (count,), generator=self.generator)]
        return elements


def _special_values(dtype: torch.dtype) -> list[float]:
    if not dtype.is_floating_point:
        return [0, torch.iinfo(dtype).min, torch.iinfo(dtype).max]
    limits = torch.finfo(dtype)
    return [math.nan, math.inf, -math.inf, 0.0, -0.0, -0.0, limits.max, limits.min, limits.tiny / 4, -limits.tiny]


def random_program(seed: int) -> Program:
    return _Writer(seed).program()
