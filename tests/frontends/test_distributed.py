"""Two gloo processes on loopback."""

import os
import subprocess
import sys
from pathlib import Path


def test_two_ranks_agree_with_one_process(tmp_path):
    script, environment = Path(__file__).parents[1] / "support" / "rank.py", {**os.environ, "GLOO_SOCKET_IFNAME": "lo"}
    commands = ([sys.executable, "-P", script, str(rank), tmp_path / "store"] for rank in range(2))
    ranks = [subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, text=True) for command in commands]
    try:
        outputs = [rank.communicate(timeout=300)[0].split() for rank in ranks]
    finally:
        for rank in ranks:
            rank.kill()
    assert outputs == [["data_parallel", "tensor_parallel"]] * 2
