"""Follow a tutorial as its reader would, in the current folder: `python tutorials.py PAGE.md`.

A block with a title is saved as that file. A shell block is run, and a text block after it must be in its output, with
`...` standing for anything. A Python block is run if PyTorch is installed.
"""

import importlib.util
import re
import subprocess
import sys
from pathlib import Path


def shows(output, shown):
    pattern = ".*".join(re.escape(" ".join(part.split())) for part in shown.split("..."))
    return re.search(pattern, " ".join(output.split())) is not None


def follow(page, folder, environment=None):
    """Returns how many blocks were run."""
    output, count = "", 0
    for language, title, code in re.findall(r'(?ms)^```(\w+)(?: title="(.+?)")?\n(.*?)^```', page.read_text()):
        if title:
            (folder / title).write_text(code)
        elif language == "text":
            assert shows(output, code), f"{page.name}: expected\n{code}\nin\n{output}"
        elif language == "sh" or (language == "python" and importlib.util.find_spec("torch")):
            command = ["/bin/sh", "-ec", code] if language == "sh" else [sys.executable, "-c", code]
            done = subprocess.run(
                command, cwd=folder, env=environment, stdout=subprocess.PIPE, stderr=subprocess.STDOUT
            )
            output, count = done.stdout.decode(), count + 1
            assert done.returncode == 0, f"{page.name}: this failed:\n{code}\n{output}"
    return count


if __name__ == "__main__":
    for name in sys.argv[1:]:
        print(f"{Path(name).name}: {follow(Path(name), Path())} blocks ran")
