"""Run the programs of a grid one at a time on the CPU, even if they wait for each other."""

from __future__ import annotations

import threading
from collections.abc import Callable, Sequence


class Deadlock(RuntimeError):
    """Every unfinished program is waiting."""


class Turns:
    def __init__(self) -> None:
        self._changed = threading.Condition()
        self._unfinished = 1
        self._waiting: list[Callable[[], bool]] = []
        self._failures: list[BaseException] = []

    def run(self, programs: Sequence[Callable[[], None]], *, together: bool) -> None:
        """With `together`, each program has a thread, and gives up its turn in `wait_until`."""
        if not together:
            with self._changed:
                for program in programs:
                    program()
            return
        self._unfinished = len(programs)
        threads = [threading.Thread(target=self._take_turn, args=(each,), daemon=True) for each in programs]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
        if self._failures:
            raise self._failures[0]

    def _take_turn(self, program: Callable[[], None]) -> None:
        with self._changed:
            try:
                program()
            except Exception as failure:
                self._failures.append(failure)
            self._unfinished -= 1
            self._changed.notify_all()

    def wait_until(self, ready: Callable[[], bool]) -> None:
        self._waiting.append(ready)
        try:
            while not ready():
                if len(self._waiting) == self._unfinished:
                    if not any(each() for each in self._waiting):
                        raise Deadlock("the programs of a kernel wait for others that will never come")
                    self._changed.notify_all()
                self._changed.wait()
        finally:
            self._waiting.remove(ready)
