"""The command."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from pathlib import Path

from toroid.dialects.core.target import retarget
from toroid.running import rare_collections
from toroid.tools import importer
from toroid.tools.common import Parser, Setup, UsageError, exit_status, read_source, refuse_to_overwrite, write_output
from toroid.tools.explain.page import Page
from toroid.tools.explain.record import Recording


def _main(argv: Sequence[str] | None) -> int:
    parser = Parser("toroid-explain", description="Write one HTML page that shows how a program is compiled.")
    parser.add_argument("source", metavar="FILE|FILE.pt2|FILE.py:FUNCTION", help="IR text, or what toroid-import takes")
    parser.add_pipeline("cpu")
    parser.add_argument("-o", "--output", default="explain.html", metavar="FILE", help="default: explain.html")
    parser.add_machines()
    importer.add_inputs(parser)
    setup = Setup(args := parser.parse_args(argv))
    refuse_to_overwrite(args.output, [args.source, args.source.rpartition(":")[0]])
    with rare_collections():
        if importer.is_program(args.source):
            module = importer.imported(args.source, args.input, args.load)
            retarget(module, setup.target)
        else:
            name, text = read_source(args.source)
            module = setup.parse(text, name)
        recording = Recording(module, setup)
        write_output(args.output, Page(recording).html(Path(args.source).name, setup))
    if recording.failure:
        raise UsageError(f"the page stops where the pipeline does: {recording.failure}")
    return 0


def main(argv: Sequence[str] | None = None) -> int:
    return exit_status("toroid-explain", lambda: _main(argv))


if __name__ == "__main__":
    sys.exit(main())
