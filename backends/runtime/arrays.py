"""The few things that a program does with arrays, for NumPy and for PyTorch."""

from __future__ import annotations

import sys
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from functools import cache
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.stride_tricks import as_strided

from toroid.dialects.dtypes import DType

Dims = tuple[int, ...]

SEED_LIMIT = 1 << 62


class Description(NamedTuple):
    dtype: DType | str
    """The library's own name for it, if Toroid has none."""
    shape: Dims
    strides: Dims | None
    """In elements. None if native code can't read the memory as it lies."""
    device: str = "cpu"


class Arrays(ABC):
    noun: str
    array_type: type
    address: Callable[[Any], int]

    @abstractmethod
    def describe(self, array: Any) -> Description: ...

    @abstractmethod
    def empty(self, dtype: DType, shape: Dims, strides: Dims) -> Any: ...

    @abstractmethod
    def copy(self, source: Any, destination: Any) -> None: ...

    @abstractmethod
    def alias(self, array: Any, offset: int, shape: Dims, strides: Dims) -> Any:
        """Another view of the same memory, from `offset` elements after the first of `array`."""

    @abstractmethod
    def to_numpy(self, array: Any) -> Any:
        """Shares memory, as does `from_numpy`."""

    @abstractmethod
    def from_numpy(self, array: Any) -> Any: ...

    @abstractmethod
    def note_write(self, array: Any) -> None:
        """Tell the library that native code has changed an array."""

    @abstractmethod
    def seed(self) -> Any:
        """A random i64 with no dimensions."""

    @abstractmethod
    def owner(self, array: Any) -> int:
        """A number that is the same for all the views of one block of memory."""

    @abstractmethod
    def stacked(self, parts: Sequence[Any]) -> Any: ...

    def footprint(self, array: Any) -> Any:
        """A NumPy array over the same addresses, which may be compared but not read."""
        return array

    def laid_out(self, array: Any, dtype: DType, shape: Dims, strides: Dims) -> Any:
        """A copy with these strides."""
        result = self.empty(dtype, shape, strides)
        self.copy(array, result)
        return result


def same_strides(shape: Dims, left: Dims | None, right: Dims) -> bool:
    """Whether strides agree wherever it matters."""
    if left is None:
        return False
    return left == right or 0 in shape or all(a == b or n == 1 for n, a, b in zip(shape, left, right, strict=True))


class NumpyArrays(Arrays):
    noun = "NumPy array"
    array_type = np.ndarray

    def __init__(self) -> None:
        self._dtypes = {dtype.numpy: dtype for dtype in DType}
        self.address = lambda array: array.ctypes.data

    def describe(self, array: Any) -> Description:
        native = array.dtype if array.dtype.isnative else array.dtype.newbyteorder()
        size = max(array.itemsize, 1)
        usable = array.dtype.isnative and array.flags.aligned and all(s >= 0 and s % size == 0 for s in array.strides)
        strides = tuple(stride // size for stride in array.strides) if usable else None
        return Description(self._dtypes.get(native, str(native)), array.shape, strides)

    def empty(self, dtype: DType, shape: Dims, strides: Dims) -> Any:
        span = 0 if 0 in shape else 1 + sum((n - 1) * stride for n, stride in zip(shape, strides, strict=True))
        return np.ndarray(shape, dtype.numpy, np.empty(span, dtype.numpy), strides=[s * dtype.size for s in strides])

    def copy(self, source: Any, destination: Any) -> None:
        np.copyto(destination, source)

    def alias(self, array: Any, offset: int, shape: Dims, strides: Dims) -> Any:
        bits = array.view(f"u{array.itemsize}")  # as_strided does not keep bfloat16
        first = as_strided(bits, (offset + 1,), (array.itemsize,))[offset:]
        return as_strided(first, shape, [stride * array.itemsize for stride in strides]).view(array.dtype)

    def note_write(self, array: Any) -> None:
        """NumPy keeps no record."""

    def owner(self, array: Any) -> int:
        while getattr(array, "base", None) is not None:
            array = array.base
        return int(array.untyped_storage().data_ptr()) if hasattr(array, "untyped_storage") else id(array)

    def stacked(self, parts: Sequence[Any]) -> Any:
        return np.stack(parts)

    def seed(self) -> Any:
        if "torch" in sys.modules:
            return torch_arrays().seed().numpy()
        return np.array(np.random.randint(SEED_LIMIT, dtype=np.int64))

    def to_numpy(self, array: Any) -> Any:
        return array

    def from_numpy(self, array: Any) -> Any:
        return array


_BITS = {DType.BF16: DType.I16, DType.F8E4M3: DType.U8, DType.F8E5M2: DType.U8}
"""The types that pass between PyTorch and NumPy only as integers."""


class TorchArrays(Arrays):
    noun = "torch tensor"

    def __init__(self) -> None:
        import torch

        self.torch = torch
        self.array_type = torch.Tensor
        self.address = torch.Tensor.data_ptr
        self.torch_dtypes: dict[DType, Any] = {dtype: getattr(torch, dtype.numpy.name) for dtype in DType}
        self.dtypes = {theirs: ours for ours, theirs in self.torch_dtypes.items()}
        self._cpu = torch.device("cpu")

    def describe(self, array: Any) -> Description:
        if array.layout is not self.torch.strided or array.is_nested:
            return Description(f"a {array.layout} tensor", (), None)
        strides = None if array.is_neg() else array.stride()
        device = "cpu" if array.is_cpu else str(array.device)
        if type(array).__torch_dispatch__ is not self.torch.Tensor.__torch_dispatch__:
            device = f"the subclass {type(array).__name__}"  # which may have no memory at all
        return Description(self.dtypes.get(array.dtype) or str(array.dtype), tuple(array.shape), strides, device)

    def empty(self, dtype: DType, shape: Dims, strides: Dims) -> Any:
        return self.torch.empty_strided(shape, strides, dtype=self.torch_dtypes[dtype], device=self._cpu)

    def copy(self, source: Any, destination: Any) -> None:
        destination.detach().copy_(source.detach())

    def alias(self, array: Any, offset: int, shape: Dims, strides: Dims) -> Any:
        if offset == 0 and array.shape == shape and array.stride() == strides:
            return array
        return array.as_strided(shape, strides, array.storage_offset() + offset)

    def note_write(self, array: Any) -> None:
        self.torch.autograd.graph.increment_version(array)

    def owner(self, array: Any) -> int:
        return int(array.untyped_storage().data_ptr())

    def stacked(self, parts: Sequence[Any]) -> Any:
        return self.torch.stack([part.detach() for part in parts])

    def seed(self) -> Any:
        return self.torch.randint(SEED_LIMIT, (), device=self._cpu)

    def footprint(self, array: Any) -> Any:
        size = array.element_size()
        interface = {
            "data": (array.data_ptr() or size, False),
            "shape": tuple(array.shape),
            "strides": tuple(size * stride for stride in array.stride()),
            "typestr": f"|V{size}",
        }
        return np.asarray(SimpleNamespace(__array_interface__=interface))

    def laid_out(self, array: Any, dtype: DType, shape: Dims, strides: Dims) -> Any:
        result = self.torch.empty_strided(shape, strides, dtype=self.torch_dtypes[dtype], device=array.device)
        return result.copy_(array.detach())

    def to_numpy(self, array: Any) -> Any:
        if (dtype := self.dtypes.get(array.dtype)) in _BITS:
            return array.detach().view(self.torch_dtypes[_BITS[dtype]]).numpy().view(dtype.numpy)
        return array.detach().resolve_neg().numpy()

    def from_numpy(self, array: Any) -> Any:
        array = array if array.flags.writeable else array.copy(order="K")
        for dtype, bits in _BITS.items():
            if array.dtype == dtype.numpy:
                return self.torch.from_numpy(array.view(bits.numpy)).view(self.torch_dtypes[dtype])
        return self.torch.from_numpy(array)


NUMPY = NumpyArrays()


@cache
def torch_arrays() -> TorchArrays:
    return TorchArrays()


def arrays_for(arguments: Sequence[Any]) -> Arrays:
    """The kind of the first array among the arguments."""
    torch = sys.modules.get("torch")
    for argument in arguments:
        if isinstance(argument, np.ndarray):
            break
        if torch is not None and isinstance(argument, torch.Tensor):
            return torch_arrays()
    return NUMPY
