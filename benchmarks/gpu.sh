#!/usr/bin/env bash
# Test and race the Triton backend on a machine with a GPU. It needs no install and no package index there.
#
#   benchmarks/gpu.sh pack       where there is an index: fetch the few pure-Python packages into .wheels
#   benchmarks/gpu.sh [FLAGS]    on the GPU machine, with .wheels beside the source; --help has the flags
set -euo pipefail
cd "$(dirname "$0")/.."
python=${PYTHON:-python3}

if [[ ${1:-} == pack ]]; then
  rm -rf .wheels
  exec "$python" -m pip download --quiet --no-deps --only-binary :all: --dest .wheels 'xdsl>=0.75,<0.76' immutabledict ordered-set platformdirs
fi

# The source is used where it lies. Its entry point is all that `torch.compile` needs of an install.
site=$(mktemp -d)
trap 'rm -rf "$site"' EXIT
for wheel in .wheels/*.whl; do
  if [[ -f $wheel ]]; then "$python" -m zipfile -e "$wheel" "$site"; fi
done
mkdir "$site/toroid-0.dist-info"
printf 'Name: toroid\nVersion: 0\n' >"$site/toroid-0.dist-info/METADATA"
printf '[torch_dynamo_backends]\ntoroid = toroid.torch_backend:backend\n' >"$site/toroid-0.dist-info/entry_points.txt"

PYTHONPATH="$PWD:$PWD/benchmarks:$site${PYTHONPATH:+:$PYTHONPATH}" PYTHONUNBUFFERED=1 "$python" -m gpu.main "$@"
