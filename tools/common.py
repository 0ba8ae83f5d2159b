"""What the command-line programs share."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable
from pathlib import Path
from typing import NoReturn

from toroid.dialects.errors import BoundsError, CompileError, DivisionError
from toroid.dialects.text import decode


class UsageError(Exception):
    """The command was given something that it can't work with."""


def refuse(message: str) -> NoReturn:
    """In place of argparse's own error, which exits with status 2."""
    raise UsageError(f"{message} (see --help)")


def read_source(path: str | None) -> tuple[str, str]:
    """The name and the text of a file, or of standard input."""
    if path is None or path == "-":
        return "<stdin>", decode(sys.stdin.buffer.read(), "<stdin>")
    return path, decode(Path(path).read_bytes(), path)


def exit_status(program: str, action: Callable[[], int]) -> int:
    """Run a command. What the user can mend is reported in a line or three, with status 1."""
    try:
        status = action()
        sys.stdout.flush()
        return status
    except CompileError as error:
        print(error if error.position else f"{program}: {error}", file=sys.stderr)
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # or flushing at exit fails again
    except OSError as error:
        print(f"{program}: error: {error.filename or 'output'}: {error.strerror}", file=sys.stderr)
    except (UsageError, BoundsError, DivisionError, MemoryError) as error:
        print(f"{program}: error: {str(error) or 'out of memory'}", file=sys.stderr)
    except KeyboardInterrupt:
        return 130
    return 1
