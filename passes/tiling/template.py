"""A template is one way to turn a nest into a kernel. Users add their own by subclassing it."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar, Generic, TypeVar

from toroid.dialects import loop
from toroid.dialects.core.entry import Entry
from toroid.passes.choices import Choices
from toroid.passes.cpu.planner import Planner
from toroid.passes.tiling.grid import Grid
from toroid.passes.tiling.tiler import Tiler

Configuration = TypeVar("Configuration")


@dataclass(frozen=True)
class Site:
    """A nest that needs a kernel."""

    nest: loop.NestOp
    entry: Entry
    choices: Choices

    @cached_property
    def planner(self) -> Planner:
        return Planner(self.nest, self.entry, self.choices)


class Template(ABC, Generic[Configuration]):
    name: ClassVar[str]
    on_gpu: ClassVar[bool] = False
    """Whether it is for `tile-triton`, where a configuration is a `GpuTile`, and not for `tile-cpu`."""

    @abstractmethod
    def configurations(self, site: Site) -> Iterable[Configuration]:
        """The best guess first, and none if it does not apply. Each one's text names it in the tuning records."""

    @abstractmethod
    def build(self, site: Site, configuration: Configuration, tiler: Tiler, grid: Grid) -> None:
        """Add the axes of the grid, and the body. `tiler.block` translates a block of the nest at a point."""


def offers(templates: Sequence[Template[Any]], site: Site, *, on_gpu: bool) -> Iterator[tuple[Template[Any], Any]]:
    """In order, the configurations that `Choices` allows."""
    for template in templates:
        for each in template.configurations(site) if template.on_gpu == on_gpu else ():
            if site.choices.allows(template.name, each, on_gpu):
                yield template, each
