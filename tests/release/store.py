"""Write a sample of each stored format into the current folder. Run it with a release's own compiler."""

import json
import os
import shutil
import tempfile
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F

import toroid
from toroid.passes.pipeline import CPU, TRITON


def network():
    """It has weights of three dtypes, a product, a convolution, a softmax, a gather, a scan and a sort."""
    torch.manual_seed(0)
    table, filters = torch.randn(20, 16).bfloat16(), torch.randn(8, 4, 3)
    weight = torch.randn(16, 24).to(torch.float8_e5m2)

    def forward(x, ids):
        scores = ((x + table[ids]) @ weight.float()).softmax(-1)
        return F.conv1d(scores[None], filters, padding=1).cumsum(1), scores.sort().values

    return forward, [torch.randn(4, 16), torch.tensor([3, 0, 19, 7])]


class EagerTuner(toroid.Choices):
    def is_worth_tuning(self, work):
        return True


def main():
    forward, args = network()
    np.savez("values.npz", *args, *forward(*args))
    module = toroid.from_torch(forward, args)
    for target, passes in (("cpu", CPU), ("triton", TRITON)):
        choices = toroid.Choices(toroid.Target.named("avx2"), toroid.Gpu.named("sm_90"))
        with tempfile.TemporaryDirectory() as dump:
            os.environ["TOROID_DUMP_DIR"] = dump
            program = toroid.compile(module, target=target, choices=choices, freeze=True, fallback="error")
            del os.environ["TOROID_DUMP_DIR"]
            kept = {"input", "graph-to-loop", "fuse", "tile-cpu", "tile-triton", passes[-1].name}
            for path in Path(dump).glob("*/*"):
                stage = path.stem.partition("-")[2]
                if path.suffix == ".safetensors":
                    shutil.copy(path, path.name)
                elif stage in kept and (target == "cpu" or stage not in ("input", "graph-to-loop")):
                    Path(f"{target}-{stage}.mlir").write_text(path.read_text().replace(__file__, "store.py"))
        program.save(f"{target}.toroid")
        if target == "cpu":
            program.export("model", machine="avx2")
    with tempfile.TemporaryDirectory() as os.environ["TOROID_CACHE_DIR"]:
        toroid.compile(module, choices=EagerTuner(), autotune=True, fallback="error")
        assert json.loads(Path(shutil.copy(f"{os.environ['TOROID_CACHE_DIR']}/tuning.json", ".")).read_text())


if __name__ == "__main__":
    main()
