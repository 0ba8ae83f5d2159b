"""A race's results as Markdown, LaTeX or CSV."""

from __future__ import annotations

import csv
import io
import re
from collections.abc import Sequence

from tabulate import tabulate

from toroid.tools.bench.race import Row

_FIGURES = ("seconds", "ratio", "low", "high", "compile_seconds", "kernels", "bytes_moved", "peak_bytes", "error")


def markdown(results: Row) -> str:
    header, *rows = ([re.sub(r"([\\|<*`\[])", r"\\\1", cell) for cell in row] for row in _cells(results))
    return _laid_out(header, rows, "pipe")


def latex(results: Row) -> str:
    header, *rows = _cells(results)
    return _laid_out(header, rows, "latex_booktabs")


def _laid_out(header: Sequence[str], rows: Sequence[Sequence[str]], style: str) -> str:
    alignment = ["left", *["right"] * (len(header) - 1)] if rows else None
    return tabulate(rows, header, style, disable_numparse=True, colalign=alignment) + "\n"


def _cells(results: Row) -> list[list[str]]:
    labels, means = results["settings"]["against"], results["geomean"]
    rows = [
        ["Program", "ms", *(f"Against {label}" for label in labels), "Compile, s", "Kernels", "Moved, MB", "Peak, MB"]
    ]
    for row in results["programs"]:
        if "error" in row:
            rows.append([row["name"], "failed", *[""] * (len(labels) + 4)])
            continue
        static = f"{row['compile_seconds']:.2f}", str(row["kernels"])
        sizes = (f"{row[figure] / 1e6:.2f}" for figure in ("bytes_moved", "peak_bytes"))
        rows.append(
            [row["name"], f"{1e3 * row['seconds']:.4g}", *(_ratio(row["against"][x]) for x in labels), *static, *sizes]
        )
    if labels and len(results["programs"]) > 1:
        worst = (f"{means[label]['worst']:.2f}x" if label in means else "" for label in labels)
        rows.append(["Geometric mean", "", *(_ratio(means.get(label, {})) for label in labels), *[""] * 4])
        rows.append(["Worst", "", *worst, *[""] * 4])
    return [[" ".join(cell.split()) for cell in row] for row in rows]


def _ratio(cell: Row) -> str:
    return f"{cell['ratio']:.2f}x ({cell['low']:.2f} to {cell['high']:.2f})" if "ratio" in cell else "failed"


def comma_separated(results: Row) -> str:
    """A line for each program and contestant."""
    writer = csv.writer(output := io.StringIO(), lineterminator="\n")
    writer.writerow(["program", "contestant", *_FIGURES])
    for row in results["programs"]:
        for label, cell in [(results["settings"]["ours"], row), *row.get("against", {}).items()]:
            writer.writerow(map(_inert, [row["name"], label, *(cell.get(figure, "") for figure in _FIGURES)]))
    return output.getvalue()


def _inert(value: object) -> object:
    """A spreadsheet would run such text as a formula."""
    return f"'{value}" if isinstance(value, str) and value.startswith(("=", "+", "-", "@", "\t", "\r")) else value
