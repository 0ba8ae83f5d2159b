"""`toroid-import`, `toroid-checks` and `toroid-explain`."""

import re
import shutil
import subprocess
import sysconfig
from html.parser import HTMLParser
from pathlib import Path

import pytest
import torch

import toroid
from toroid.tools import checks, importer, opt
from toroid.tools.explain import main as explain

SOFTMAX = Path(__file__).parents[2] / "examples" / "softmax.mlir"
MODEL = """
import torch

def normalise(x, ids):
    picked = x[ids].exp()  # </script><img src=x onerror="alert(1)">
    rows = picked / picked.sum(1, keepdim=True)
    return rows.flip(0) @ rows.t()

def linear():
    torch.manual_seed(0)
    return torch.nn.Linear(30, 20).bfloat16(), [torch.ones(2, 30).bfloat16()]

def broken():
    return 1 / 0
"""
INPUTS = ["--input", "f32[9, 40]", "--input", "i64[5]"]


@pytest.fixture
def model(tmp_path):
    (tmp_path / "modèle.py").write_text(MODEL)
    return tmp_path / "modèle.py"


def test_a_function_is_imported_with_its_lines(model, capsys):
    assert importer.main([f"{model}:normalise", *INPUTS]) == 0
    assert re.search(r"elem.exp .*le.py\":5:1", text := capsys.readouterr().out)
    assert toroid.compile(text)(torch.ones(9, 40), torch.arange(5)).shape == (5, 5)


def test_weights_go_to_a_file_that_travels_with_the_text(model, tmp_path, capsys):
    (tmp_path / "a").mkdir()
    assert importer.main([f"{model}:linear", "-o", str(tmp_path / "a" / "linear.mlir")]) == 0
    moved = Path(shutil.move(tmp_path / "a", tmp_path / "b")) / "linear.mlir"
    assert 'weight "w0" in "linear.safetensors"' in moved.read_text()
    assert opt.main([str(moved), "-p", "cpu", "-o", str(tmp_path / "done.mlir")]) == 0
    torch.manual_seed(0)
    linear, x = torch.nn.Linear(30, 20).bfloat16(), torch.randn(2, 30).bfloat16()
    torch.testing.assert_close(toroid.compile(tmp_path / "done.mlir")(x), linear(x))
    moved.with_suffix(".safetensors").write_bytes(b"damaged")
    assert opt.main([str(moved)]) == 1 and "can't read 'w0' from" in capsys.readouterr().err


def test_an_exported_program_is_imported(tmp_path):
    model, x = torch.nn.Linear(30, 20), torch.randn(2, 30)
    torch.export.save(torch.export.export(model, (x,)), tmp_path / "linear.pt2")
    assert importer.main([str(tmp_path / "linear.pt2"), "-o", str(tmp_path / "linear.mlir")]) == 0
    torch.testing.assert_close(toroid.compile(tmp_path / "linear.mlir")(x), model(x))


@pytest.mark.parametrize(
    ("suffix", "flags", "message"),
    [
        (":broken", [], "le.py:14: ZeroDivisionError"),
        (":missing", [], "does not define missing"),
        ("", [], "expected FILE.pt2 or FILE.py:FUNCTION"),
        (":normalise", [], "without --input"),
        (":normalise", ["--input", "f33[2]"], "expected a type such as"),
    ],
)
def test_what_cannot_be_imported_is_named(suffix, flags, message, model, capsys):
    assert importer.main([f"{model}{suffix}", *flags]) == 1
    assert message in capsys.readouterr().err


def test_checks_are_written_pass_and_are_refreshed(tmp_path, capsys):
    path, run = tmp_path / "test.mlir", "// RUN: toroid-opt %s --split-input-file -p {} | FileCheck %s\n"
    body = f"// Stays.\n{SOFTMAX.read_text()}\n// -----\n\n{SOFTMAX.read_text()}"

    def passes(pipeline):
        assert opt.main([str(path), "--split-input-file", "-p", pipeline, "-o", str(tmp_path / "out")]) == 0
        command = [Path(sysconfig.get_path("scripts"), "filecheck"), path, "--input-file", tmp_path / "out"]
        return subprocess.run(command, capture_output=True).returncode == 0

    path.write_text(run.format("graph-to-loop") + body)
    assert checks.main([str(path)]) == 0 and checks.main([str(path), "--check"]) == 0
    assert passes("graph-to-loop") and not passes("cpu")
    path.write_text(path.read_text().replace("graph-to-loop", "cpu"))
    assert checks.main([str(path), "--check"]) == 1 and checks.main([str(path)]) == 0
    assert passes("cpu") and "loop.nest" not in path.read_text()
    assert re.sub(r"// CHECK.*\n", "", path.read_text()) == run.format("cpu") + body
    assert checks.main([str(SOFTMAX)]) == 1 and "expected a line like" in capsys.readouterr().err


class Elements(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.linked, self._lines = [], [], None
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        assert not {"src", "onerror"} & {name for name, _ in attributes}
        self._lines = dict(attributes).get("data-lines", self._lines if tag in ("b", "title") else None)

    def handle_data(self, text):
        self.linked += [(set(self._lines.split()), text.strip())] if self._lines else []


@pytest.mark.parametrize("pipeline", ["cpu", "triton"])
def test_the_page_stands_alone_and_links_a_line_to_its_ops_and_kernels(pipeline, model, tmp_path):
    assert explain.main([f"{model}:normalise", *INPUTS, "-p", pipeline, "-o", str(tmp_path / "page.html")]) == 0
    page = Elements(html := (tmp_path / "page.html").read_text())
    assert page.tags.count("script") == 1 and "img" not in page.tags and "<op>" not in html and "&lt;op&gt;" not in html
    (line,) = next(lines for lines, text in page.linked if text.startswith("return rows.flip"))
    linked = [text for lines, text in page.linked if line in lines]
    for expected in ("graph.matmul", "loop.contract", "host.launch @matmul", "remark: not fused", "@matmul"):
        assert any(expected in text for text in linked), expected
    assert "schedule.vectorize" in html.partition('id="schedule"')[2].partition("</section>")[0]
    assert not any(text.startswith("elem.exp") for text in linked)


def test_the_page_shows_how_far_a_failing_pipeline_got(tmp_path, capsys):
    assert explain.main([str(SOFTMAX), "-p", "graph-to-loop,bufferize", "-o", str(tmp_path / "page.html")]) == 1
    assert "must be lowered" in capsys.readouterr().err and "must be lowered" in (tmp_path / "page.html").read_text()
