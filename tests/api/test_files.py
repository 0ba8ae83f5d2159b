"""Weights in files, permissions, and programs with state."""

import os
import stat
import subprocess
import sys

import numpy as np
import pytest
import torch
from safetensors.torch import save_file

import toroid

WEIGHT = """func.func @main() -> !graph.tensor<{0}[2, 3]> {{
  %w = graph.literal weight "w" in "w.safetensors" : {0}[2, 3]
  func.return %w : !graph.tensor<{0}[2, 3]>
}}"""


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize(
    ("tensors", "message"),
    [
        ({"w": torch.ones(2, 3, dtype=torch.int32)}, r"expected f32\[2, 3\], found i32\[2, 3\]"),
        ({"w": torch.ones(3, 2)}, r"expected f32\[2, 3\], found f32\[3, 2\]"),
        ({"other": torch.ones(2, 3)}, "no such tensor"),
    ],
)
def test_a_weight_must_be_as_the_ir_says(tensors, message):
    save_file(tensors, "w.safetensors")
    with pytest.raises(toroid.CompileError, match=rf"2:3: error: .*{message}"):
        toroid.compile(WEIGHT.format("f32"))


@pytest.mark.parametrize(("name", "dtype"), [("bf16", torch.bfloat16), ("f8e5m2", torch.float8_e5m2)])
def test_narrow_weights_load_in_a_fresh_process(name, dtype):
    save_file({"w": torch.full((2, 3), 1.5).to(dtype)}, "w.safetensors")
    code = "import sys, toroid; print(toroid.compile(sys.argv[1], target='interp')().astype(float).sum())"
    assert subprocess.check_output([sys.executable, "-c", code, WEIGHT.format(name)], text=True) == "9.0\n"


def test_what_is_saved_or_dumped_follows_the_umask(tmp_path, monkeypatch):
    monkeypatch.setenv("TOROID_DUMP_DIR", "dump")
    before = os.umask(0o027)
    try:
        toroid.compile(toroid.from_torch(torch.exp, [torch.ones(4)])).save("exp.toroid")
    finally:
        os.umask(before)
    modes = [stat.S_IMODE(path.stat().st_mode) for path in (tmp_path / "exp.toroid", *tmp_path.glob("dump/*"))]
    assert modes == [0o640, 0o750]


class Total(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("total", torch.arange(100.0))
        self.register_buffer("calls", torch.tensor(0))

    def forward(self, x):
        self.total.add_(x)
        self.calls += 1
        return self.total * self.calls


def run_in_c(body):
    with open("main.c", "w") as file:
        file.write(f"""#include <stdio.h>\n#include <stdlib.h>\n#include "m.h"
        int main(void) {{
          static char weights[M_WEIGHT_BYTES];
          if (!fread(weights, sizeof weights, 1, fopen("m.weights", "rb"))) return 1;
          m_context context = {{weights, malloc(m_workspace_bytes(1)), NULL, 0}};
          {body}
        }}""")
    subprocess.run(["cc", "-Wall", "-Werror", "main.c", "m.o", "-lm"], check=True)
    return list(map(float, subprocess.check_output(["./a.out"], text=True).split()))


def test_an_exported_module_keeps_its_state_through_calls_saves_and_exports():
    x, eager = torch.ones(100), Total()
    program = toroid.compile(torch.export.export(Total(), (x,)))
    for _ in range(2):
        assert torch.equal(program(x), eager(x))
    program.save("total.toroid")
    program.export("m")
    loaded = toroid.load("total.toroid")
    np.testing.assert_array_equal(loaded(x.numpy()), third := eager(x))
    assert loaded(torch.zeros(100), torch.tensor(4), x)[0] == 5  # with state of the caller's own
    assert torch.equal(loaded(x), eager(x))
    with pytest.raises(TypeError, match="expected 1 arguments, got 2"):
        loaded(x, x)
    body = """float total[100], x[100] = {1}, y[100]; int64_t calls;
    m_reset(&context, total, &calls); m_run(&context, total, &calls, x, y); printf("%g", y[0]);"""
    assert run_in_c(body) == [third[0]]


def test_state_must_fit_its_argument():
    text = """builtin.module {
      %total = graph.literal "0000803f" : f32[1]
      func.func @main(%x: !graph.tensor<f32[2]>) { func.return }
    }"""
    with pytest.raises(toroid.CompileError, match=r"2:7: .* it initialises argument 0, which is f32\[2\]"):
        toroid.compile(text)


def test_a_view_is_exported_to_c_as_a_copy():
    def f(x):
        y = x * 2
        return y[:, 1], x.t()[1:], y

    x = torch.arange(6.0).view(2, 3)
    toroid.compile(toroid.from_torch(f, [x])).export("m")
    body = """float x[] = {0, 1, 2, 3, 4, 5}, y[12]; m_run(&context, x, y, y + 2, y + 6);
    for (int i = 0; i < 12; i++) printf("%g ", y[i]);"""
    assert run_in_c(body) == torch.cat([each.flatten() for each in f(x)]).tolist()
