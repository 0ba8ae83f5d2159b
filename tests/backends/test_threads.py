"""Tracing from several threads, and how many threads a program starts."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

import toroid
from support import check
from toroid.backends.llvm.runtime import threads


def test_threads_may_trace_at_once():
    def trace(_):
        return str(toroid.from_torch(lambda x: (x.sin() + x.cos()).softmax(-1), [torch.ones(4, 8)]))

    before = sys.getswitchinterval()
    sys.setswitchinterval(1e-4)
    try:
        with ThreadPoolExecutor(4) as pool:
            assert len(set(pool.map(trace, range(8)))) == 1
    finally:
        sys.setswitchinterval(before)
    check(torch.nn.Sequential(torch.nn.Linear(8, 8), torch.nn.Tanh()), torch.randn(4, 8))


@pytest.mark.parametrize("asked", [1, 3])
def test_omp_num_threads_holds_without_torch(asked, tmp_path):
    toroid.compile(toroid.from_torch(torch.exp, [torch.ones(2048, 2048)])).save(tmp_path / "exp.toroid")
    code = """import os, numpy, toroid
toroid.load("exp.toroid")(numpy.ones((2048, 2048), numpy.float32))
print(len(os.listdir("/proc/self/task")))"""
    environment = {**os.environ, "OMP_NUM_THREADS": str(asked), "OPENBLAS_NUM_THREADS": "1"}
    assert subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path, env=environment) == b"%d\n" % asked


def test_the_default_count_obeys_affinity(monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "many")
    monkeypatch.setattr("os.sched_getaffinity", lambda _: {0})
    assert threads._default_threads() == 1


@pytest.mark.parametrize("length", [0, 1, 1 << 16, 1 << 19, (1 << 20) + 1, (3 << 20) - 1])
def test_a_copy_that_threads_share_is_whole(length):
    check(torch.clone, torch.randint(256, (length,), dtype=torch.uint8), exact=True, dynamic=True)
