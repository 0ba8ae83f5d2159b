"""What the driver may change about an import."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class Policy:
    lowerings: Mapping[str, Callable[..., Any]] = field(default_factory=dict)
    """The user's, which come before Toroid's own."""
    devices: Collection[str] = ("cuda",)
    """The kinds that some backend takes, beside the CPU."""
    uses_cudnn: bool = True
