"""One line on a terminal that says what a long compilation is doing."""

from __future__ import annotations

import shutil
import sys
import time
from contextlib import AbstractContextManager

QUIET_SECONDS = 1.0


class Progress(AbstractContextManager["Progress"]):
    def __init__(self) -> None:
        self._started, self._shown = time.monotonic(), False

    def show(self, activity: str) -> None:
        seconds = time.monotonic() - self._started
        if seconds >= QUIET_SECONDS and sys.stderr is not None and sys.stderr.isatty():
            line = f"toroid: {seconds:.0f} s: {activity}"[: shutil.get_terminal_size().columns - 1]
            print(f"\r\x1b[K{line}", end="", file=sys.stderr, flush=True)
            self._shown = True

    def __exit__(self, *_: object) -> None:
        if self._shown:
            print("\r\x1b[K", end="", file=sys.stderr, flush=True)
