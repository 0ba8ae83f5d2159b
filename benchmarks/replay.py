"""Say whether the working tree generates the same code as a commit, to the byte, and show how it differs.

    python benchmarks/replay.py [COMMIT] [--on MACHINE ...] [--files FILE.mlir ...]

Each file of `benchmarks/corpus` and `examples/corpus` is compiled to LLVM for each named CPU, and to Triton for each
named GPU, by both compilers. The status is 1 if anything differs or fails.
"""

import argparse
import difflib
import itertools
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
FLAGS = {
    **{name: ["--machine", name, "-p", "cpu", "-t", "llvm"] for name in ("avx2", "avx512", "neon")},
    **{
        name: ["--machine", "avx2", "--gpu", name, "-p", "triton", "-t", "triton"]
        for name in ("sm_80", "sm_90", "gfx942")
    },
}
# It runs in either tree, so it uses nothing but the flags of toroid-opt. A command that fails leaves no file.
WORKER = """
import json, sys
from toroid.tools.opt import main
for arguments in json.load(open(sys.argv[1])):
    main(arguments)
"""


def start(tree, cases, folder):
    """Compile each case with the compiler in a tree, to a numbered file."""
    folder.mkdir()
    commands = [[str(file), *FLAGS[on], "-o", str(folder / str(at))] for at, (file, on) in enumerate(cases)]
    (jobs := folder / "jobs.json").write_text(json.dumps(commands))
    return subprocess.Popen([sys.executable, "-P", "-c", WORKER, jobs], env={**os.environ, "PYTHONPATH": str(tree)})


def check_out(commit, folder):
    archive = subprocess.run(["git", "-C", ROOT, "archive", commit, "--"], capture_output=True)
    if archive.returncode:
        sys.exit(f"replay.py: error: git has no commit {commit!r}")
    folder.mkdir()
    subprocess.run(["tar", "-x", "-C", folder], input=archive.stdout, check=True)


def difference(old, new, commit):
    """The lines to show, or none if both files are there and are the same."""
    if missing := [name for name, path in ((commit, old), ("the working tree", new)) if not path.exists()]:
        return [f"it does not compile in {' nor in '.join(missing)}"]
    before, after = (path.read_text().split("\n") for path in (old, new))
    return list(difflib.unified_diff(before, after, commit, "the working tree", n=2, lineterm=""))


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("commit", nargs="?", default="HEAD")
    parser.add_argument("--on", nargs="+", choices=list(FLAGS), default=list(FLAGS), help="(default: all)")
    parser.add_argument("--files", nargs="+", type=Path, metavar="FILE.mlir", help="in place of the corpus")
    parser.add_argument("--lines", type=int, default=40, help="the most to show of each difference (default: 40)")
    options = parser.parse_args()
    files = options.files or sorted(ROOT.glob("*/corpus/*.mlir"))
    cases, different = list(itertools.product(files, options.on)), 0
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        check_out(options.commit, scratch / "tree")
        for worker in [start(scratch / "tree", cases, scratch / "old"), start(ROOT, cases, scratch / "new")]:
            worker.wait()
        for at, (file, on) in enumerate(cases):
            if lines := difference(scratch / "old" / str(at), scratch / "new" / str(at), options.commit):
                different += 1
                print(f"{os.path.relpath(file)} on {on}: differs", *lines[: options.lines], sep="\n")
    print(f"{len(cases) - different} the same, {different} different")
    return int(different > 0)


if __name__ == "__main__":
    sys.exit(main())
