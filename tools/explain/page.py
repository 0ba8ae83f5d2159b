"""The HTML. Every piece of the user's text goes through `escape`, and the script takes no data but attributes."""

from __future__ import annotations

import difflib
import linecache
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from html import escape
from importlib import resources
from itertools import pairwise
from string import Template

from toroid.backend import code_text
from toroid.dialects import kernel
from toroid.dialects.core.errors import CompileError
from toroid.tools.common import Setup
from toroid.tools.explain.pictures import graph_picture, memory_picture
from toroid.tools.explain.record import Line, Recording, Stage, origins

_CONTEXT = 3
_LONGEST_COMPARISON = 4000
"""In longer stages, common lines anchor no match, since a diff takes quadratic time."""


class Page:
    def __init__(self, recording: Recording) -> None:
        self.recording = recording
        self.numbers = {source: at for at, source in enumerate(sorted(set(filter(None, recording.sources))))}

    def link(self, ops: Iterable[int]) -> str:
        lines = sorted({self.numbers[source] for number in ops if (source := self.recording.sources[number])})
        return f' data-lines="{" ".join(map(str, lines))}"' if lines else ""

    def html(self, title: str, setup: Setup) -> str:
        recording = self.recording
        remarks = ((stage.name, line) for stage in recording.stages for line in stage.remarks)
        refused = {f"{name}: {line.text}": line.origins for name, line in remarks if ": remark: not " in line.text}
        refusals = [Line(*each) for each in refused.items()]
        return Template(resources.files(__package__).joinpath("page.html").read_text(encoding="utf-8")).substitute(
            title=escape(title),
            failure=f'<pre class="failure">{escape(recording.failure)}</pre>' * bool(recording.failure),
            source=self._source(),
            graph=graph_picture(recording, self.link),
            refusals=self._listing(refusals) if refusals else "<p>No fusion was refused.</p>",
            passes="".join(self._stages()),
            schedule="".join(self._schedule()) or "<p>No step was taken.</p>",
            memory=memory_picture(recording.entry, self.link),
            code="".join(self._code(setup)),
        )

    def _line(self, line: Line, kind: str = "") -> str:
        return f"<div{f' class={kind}' * bool(kind)}{self.link(line.origins)}>{escape(line.text) or ' '}</div>"

    def _listing(self, lines: Iterable[Line]) -> str:
        return f'<div class="code">{"".join(map(self._line, lines))}</div>'

    def _source(self) -> str:
        files = defaultdict[str, list[str]](list)
        for (file, line), number in self.numbers.items():
            text = linecache.getline(file, line).strip()[:200]
            files[file].append(f'<div data-lines="{number}" tabindex="0"><b>{line}</b> {escape(text)}</div>')
        named = (f'<h3 title="{escape(file)}">{escape(file.rpartition("/")[2])}</h3>' for file in files)
        return "".join(
            f'{name}<div class="code">{"".join(rows)}</div>' for name, rows in zip(named, files.values(), strict=True)
        )

    def _stages(self) -> Iterator[str]:
        stages = self.recording.stages
        yield f"<details><summary>input</summary>{self._listing(stages[0].lines)}</details>"
        for before, after in pairwise(stages):
            changes = "".join(self._changes(before, after))
            size = f"{len(before.lines)} to {len(after.lines)} lines" if changes else "no change"
            summary = f"<summary>{escape(after.name)} <span>{size}, {1e3 * after.seconds:.0f} ms</span></summary>"
            body = self._listing(after.remarks) * bool(after.remarks) + f'<div class="code">{changes}</div>' * bool(
                changes
            )
            yield f"<details{' class=idle' * (not changes)}>{summary}{body}</details>"

    def _changes(self, before: Stage, after: Stage) -> Iterator[str]:
        """Numbered values don't count as changed when they are only numbered anew."""
        old, new = ([re.sub(r"%\d+\b", "%", line.text) for line in stage.lines] for stage in (before, after))
        for hunk in _hunks(old, new) if old != new else ():
            yield '<div class="gap">⋯</div>'
            for kind, first, last, start, stop in hunk:
                yield from (self._line(line, "gone") for line in before.lines[first:last] if kind != "equal")
                yield from (self._line(line, "new" * (kind != "equal")) for line in after.lines[start:stop])

    def _schedule(self) -> Iterator[str]:
        """Each block as `-t schedule` prints it, under the name of its kernel or of the pass that took it."""
        for decision in self.recording.decisions:
            block, function = decision.block, decision.kernel
            owner = block.during.data if function is None else f"@{function.symbol.data}"
            link = "" if function is None else self.link(origins(function))
            summary = f"<summary{link}>{escape(owner)} <span>{escape(block.nest.data)}</span></summary>"
            yield f"<details>{summary}<pre>{escape(str(decision))}</pre></details>"

    def _code(self, setup: Setup) -> Iterator[str]:
        module, launched = self.recording.output, defaultdict[str, set[int]](set)
        for op in module.walk():
            if isinstance(op, kernel.Invocation):
                launched[op.callee.data] |= origins(op)
        self.recording.restore_locations()
        backend = "triton" if any(each.name == "tile-triton" for each in setup.passes) else "cpu"
        try:
            text = code_text(setup.extensions.backends[backend], module)
        except CompileError as error:
            yield f"<p>No code can be generated: {escape(error.message)}</p>"
            return
        pieces = defaultdict[str, list[str]](list)
        for piece in re.split(r"\n{3}" if backend == "triton" else r"\n{2}(?=define)", text):
            found = re.search(r"(?m)^(?:def |define [^@]*@toroid\.)(\w+)", piece)
            pieces[found[1] if found and found[1] in launched else "the host program"].append(piece)
        for name, texts in sorted(pieces.items(), key=lambda pair: pair[0] not in launched):
            summary = f"<summary{self.link(launched.get(name, ()))}>{escape(name)}</summary>"
            code = escape("\n\n".join(texts))
            yield f"<details>{summary}<pre>{code}</pre></details>"


def _hunks(old: Sequence[str], new: Sequence[str]) -> Iterable[Sequence[tuple[str, int, int, int, int]]]:
    matcher = difflib.SequenceMatcher(None, old, new, autojunk=max(len(old), len(new)) > _LONGEST_COMPARISON)
    return matcher.get_grouped_opcodes(_CONTEXT)
