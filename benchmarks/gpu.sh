#!/usr/bin/env bash
# On a machine with a GPU: run the tests with Triton's kernels on it, then race Inductor there.
set -euo pipefail
cd "$(dirname "$0")/.."
python -c 'import torch; print(torch.cuda.get_device_name())'
python -m pytest --device cuda -m triton "$@"
python benchmarks/race.py --device cuda
