"""How the time and the memory of a compilation grow with ten times the ops.

    python benchmarks/scaling.py

Each compilation has a process of its own. It starts from a module, and ends with native code.
"""

import resource
import subprocess
import sys
import time

import toroid
from toroid.dialects.io.text import parse
from toroid.extend import Entry

MATRIX = "f32[32, 64]"
FUNCTIONS = ("exp", "neg", "tanh", "abs", "sqrt")


def chain(ops):
    lines = [f"%v{at + 1} = elem.{FUNCTIONS[at % 5]} %v{at}" for at in range(ops)]
    return lines, f"%v{ops}"


def fan_out(ops):
    """Many readers of one tensor, which are then summed."""
    lines = ["%s0 = elem.neg %v0"]
    for at in range(ops // 4):
        lines += [f"%c{at} = elem.constant {at + 2}.0 : {MATRIX}", f"%m{at} = elem.mul %v0, %c{at}"]
        lines += [f"%e{at} = elem.tanh %m{at}", f"%s{at + 1} = elem.add %s{at}, %e{at}"]
    return lines, f"%s{ops // 4}"


def layers(ops):
    """A product, a softmax and a residual in each."""
    lines = []
    for at in range(ops // 10):
        lines += f"""%t{at} = graph.transpose %w dims [1, 0] : f32[64, 64]
        %p{at} = graph.matmul %v{at}, %t{at} : {MATRIX}
        %m{at} = graph.reduce %p{at} kind max dims [1] : f32[32]
        %b{at} = graph.broadcast %m{at} dims [0] : {MATRIX}
        %d{at} = elem.sub %p{at}, %b{at}
        %e{at} = elem.exp %d{at}
        %s{at} = graph.reduce %e{at} kind add dims [1] : f32[32]
        %c{at} = graph.broadcast %s{at} dims [0] : {MATRIX}
        %q{at} = elem.div %e{at}, %c{at}
        %v{at + 1} = elem.add %q{at}, %v{at}""".split("\n")
    return lines, f"%v{ops // 10}"


def measure(shape, ops):
    def module(count):
        (lines, result), tensor = globals()[shape](count), f"!graph.tensor<{MATRIX}>"
        body = "\n".join([*lines, f"func.return {result} : {tensor}"])
        return parse(f"func.func @main(%v0: {tensor}, %w: !graph.tensor<f32[64, 64]>) -> {tensor} {{\n{body}\n}}")

    toroid.compile(module(10), cache=False)  # one-off set-up
    before, source, start = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss, module(ops), time.process_time()
    assert len(Entry(source).block.ops) >= ops
    toroid.compile(source, cache=False)
    print(time.process_time() - start, (resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before) / 1024)


def main():
    print("| Program | 2,000 ops | 20,000 ops | Time grows | Memory grows |\n|---|--:|--:|--:|--:|")
    for shape in ("chain", "fan_out", "layers"):
        commands = ([sys.executable, __file__, shape, str(ops)] for ops in (2_000, 20_000))
        small, large = (list(map(float, subprocess.check_output(command).split())) for command in commands)
        sizes = " | ".join(f"{seconds:.1f} s, {memory:.0f} MiB" for seconds, memory in (small, large))
        print(f"| {shape} | {sizes} | {large[0] / small[0]:.1f}x | {large[1] / small[1]:.1f}x |", flush=True)


if __name__ == "__main__":
    measure(sys.argv[1], int(sys.argv[2])) if sys.argv[1:] else main()
