"""A race's results as pictures. The file's ending picks the format."""

from __future__ import annotations

from pathlib import Path

import matplotlib
import numpy as np
from matplotlib.figure import Figure

from toroid.tools.bench.race import Row

FORMATS = frozenset(f".{ending}" for ending in Figure().canvas.get_supported_filetypes())

_names_are_text = matplotlib.rc_context({"text.parse_math": False})


@_names_are_text
def speedups(results: Row, path: Path) -> None:
    groups = {row["name"]: row["against"] for row in results["programs"] if "error" not in row}
    groups |= {"Geometric mean": results["geomean"]} if len(groups) > 1 else {}
    labels = list(results["geomean"])
    figure = Figure((7, 1.5 + 0.2 * len(groups) * (len(labels) + 1)), layout="constrained")
    axes, height = figure.subplots(), 1 / (len(labels) + 1)
    for at, label in enumerate(labels):
        ratio, low, high = (
            np.array([cells.get(label, {}).get(key, np.nan) for cells in groups.values()])
            for key in ("ratio", "low", "high")
        )
        places = np.arange(len(groups)) + (at - (len(labels) - 1) / 2) * height
        axes.barh(places, ratio, height, xerr=[ratio - low, high - ratio], capsize=2, label=f"against {label}")
    axes.axvline(1, color="black", linewidth=0.8)
    axes.set_yticks(range(len(groups)), list(groups))
    axes.invert_yaxis()
    axes.set_xlabel(f"Speedup of {results['settings']['ours']}, with 99% intervals\n{results['machine']['processor']}")
    if labels:
        figure.legend(loc="outside upper center", ncols=2)
    figure.savefig(path)


@_names_are_text
def roofline(results: Row, path: Path) -> None:
    """Operations are the function table's estimates, so a program that is full of `exp` may lie above the roof."""
    peak, bandwidth = (results["machine"][key] / 1e9 for key in ("operations_per_second", "bytes_per_second"))
    rows = [row for row in results["programs"] if row.get("operations") and row["bytes_moved"]]
    points = [(row["operations"] / row["bytes_moved"], row["operations"] / row["seconds"] / 1e9) for row in rows]
    ridge, intensities = peak / bandwidth, [intensity for intensity, _ in points]
    span = np.array([min([ridge, *intensities]) / 2, ridge, max([ridge, *intensities]) * 2])
    axes = (figure := Figure((7, 4.5), layout="constrained")).subplots()
    axes.loglog(span, np.minimum(span * bandwidth, peak), color="black")
    for row, point in zip(rows, points, strict=True):
        axes.plot(*point, "o")
        axes.annotate(row["name"], point, (4, 4), textcoords="offset points", fontsize=8)
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_formatter("{x:g}")
        axis.set_minor_formatter("")
    axes.set(xlabel="Operations for each byte moved", ylabel="G operations a second")
    axes.set_title(f"{results['machine']['processor']}: {bandwidth:.0f} GB/s, {peak:.0f} GFLOP/s")
    figure.savefig(path)
