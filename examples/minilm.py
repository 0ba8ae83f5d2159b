"""Compile a real sentence encoder with Toroid, and compare it with eager PyTorch.

The weights (90 MB) are downloaded from Hugging Face on the first run.
"""

import statistics
import sys
import time

import torch
import torch.nn.functional as F
from transformers import AutoModel, AutoTokenizer

MODEL = "sentence-transformers/all-MiniLM-L6-v2"
SENTENCES = [
    "A compiler turns a program into something that a machine can run.",
    "Fusing two loops saves a trip through memory.",
    "The tide came in over the sand flats before anyone had noticed.",
    "Each pass does one small thing, and the program can be printed between any two of them.",
] * 4
TOLERANCE = 1e-5


class Encoder(torch.nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.model = AutoModel.from_pretrained(MODEL)

    def forward(self, input_ids: torch.Tensor, attention_mask: torch.Tensor) -> torch.Tensor:
        tokens = self.model(input_ids=input_ids, attention_mask=attention_mask).last_hidden_state
        weights = attention_mask.unsqueeze(-1).to(tokens.dtype)
        return F.normalize((tokens * weights).sum(1) / weights.sum(1), dim=1)


def seconds(encoder: torch.nn.Module, inputs: tuple[torch.Tensor, ...]) -> float:
    start = time.perf_counter()
    encoder(*inputs)
    return time.perf_counter() - start


@torch.no_grad()
def main() -> int:
    batch = AutoTokenizer.from_pretrained(MODEL)(SENTENCES, padding=True, return_tensors="pt")
    inputs = batch["input_ids"], batch["attention_mask"]
    eager = Encoder().eval()
    compiled = torch.compile(eager, backend="toroid", fullgraph=True, options={"fallback": "error"})

    print(f"{len(SENTENCES)} sentences of {inputs[0].shape[1]} tokens")
    print(f"first call, with tracing and compiling: {seconds(compiled, inputs):.1f} s")
    difference = (compiled(*inputs) - eager(*inputs)).abs().max().item()
    print(f"largest difference from eager's embeddings: {difference:.1e}")

    rounds = [(seconds(eager, inputs), seconds(compiled, inputs)) for _ in range(20)]
    eager_time, toroid_time = (statistics.median(times) for times in zip(*rounds, strict=True))
    print(f"eager:  {1e3 * eager_time:6.1f} ms")
    print(f"toroid: {1e3 * toroid_time:6.1f} ms  ({eager_time / toroid_time:.2f}x)")
    return 0 if difference < TOLERANCE else 1


if __name__ == "__main__":
    sys.exit(main())
