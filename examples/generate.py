"""Stream text from a pretrained language model, and compare the speed and the tokens with eager PyTorch's.

    python examples/generate.py [--weights f32|bf16|int8|int4] [--tokens N] [PROMPT]

The weights (270 MB) are downloaded from Hugging Face on the first run. Quantised ones are spelled in plain operators,
so a format of your own needs no kernel. The model is compiled once for prompts of any length, and once for tokens.
"""

import argparse
import sys
import time
from collections.abc import Callable, Iterator

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from transformers import AutoModelForCausalLM, AutoTokenizer, StaticCache, TextStreamer

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
GROUP = 32


class Int8(nn.Module):
    """A scale for each row."""

    def __init__(self, weight: Tensor) -> None:
        super().__init__()
        self.scale = nn.Buffer(weight.abs().amax(1) / 127)
        self.levels = nn.Buffer((weight / self.scale[:, None]).round().to(torch.int8))

    def forward(self, x: Tensor) -> Tensor:
        return F.linear(x, self.levels.float()) * self.scale


class Int4(nn.Module):
    """Two weights to a byte, and a scale for each group."""

    def __init__(self, weight: Tensor) -> None:
        super().__init__()
        groups = weight.unflatten(1, (-1, GROUP))
        self.scale = nn.Buffer((groups.abs().amax(2, keepdim=True) / 7).clamp(min=1e-6).half())
        low, high = ((groups / self.scale).round().clamp(-8, 7) + 8).to(torch.uint8).chunk(2, dim=2)
        self.pairs = nn.Buffer(low | high << 4)

    def forward(self, x: Tensor) -> Tensor:
        levels = torch.cat((self.pairs & 15, self.pairs >> 4), dim=2).float() - 8
        return F.linear(x, (levels * self.scale.float()).flatten(1))


QUANTISED = {"int8": Int8, "int4": Int4}


def quantise(model: nn.Module, weights: str) -> nn.Module:
    for name, layer in list(model.named_modules()):
        if weights in QUANTISED and isinstance(layer, nn.Linear):
            model.set_submodule(name, QUANTISED[weights](layer.weight))
    return model


def load(weights: str) -> nn.Module:
    model = AutoModelForCausalLM.from_pretrained(MODEL, dtype=torch.bfloat16 if weights == "bf16" else torch.float32)
    return quantise(model, weights).eval()


def greedy(step: Callable[..., Tensor], model: nn.Module, prompt: Tensor, count: int) -> Iterator[Tensor]:
    config, tokens = model.config, prompt
    cache = StaticCache(config, max_cache_len=prompt.shape[1] + count)
    cache.early_initialization(1, config.num_key_value_heads, config.head_dim, model.dtype, prompt.device)
    for _ in range(count):
        yield (tokens := step(tokens, cache))


def timed(tokens: Iterator[Tensor], show: Callable[[Tensor], None]) -> tuple[list[int], float]:
    """The tokens, and how many came in a second. The first two, which are compiled for, are not timed."""
    found, times = [], []
    for token in tokens:
        show(token[0])
        found.append(int(token))
        times.append(time.perf_counter())
    return found, (len(times) - 2) / (times[-1] - times[1])


@torch.no_grad()
def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("prompt", nargs="?", default="A compiler is a program that")
    parser.add_argument("--weights", default="f32", choices=["f32", "bf16", *QUANTISED])
    parser.add_argument("--tokens", type=int, default=100, metavar="N")
    options = parser.parse_args()
    if options.tokens < 3 or not options.prompt:
        parser.error("expected a prompt, and three tokens or more")
    tokenizer, model = AutoTokenizer.from_pretrained(MODEL), load(options.weights)
    prompt = tokenizer(options.prompt, return_tensors="pt").input_ids

    def step(tokens: Tensor, cache: StaticCache) -> Tensor:
        # The cache goes by position, since its keyword differs between versions of transformers.
        return model(tokens, None, None, cache, logits_to_keep=1).logits.argmax(-1)

    compiled = torch.compile(step, backend="toroid", fullgraph=True, options={"fallback": "error", "freeze": True})
    torch._dynamo.maybe_mark_dynamic(prompt, 1)
    print(options.prompt, end="", flush=True)
    streamer = TextStreamer(tokenizer)
    found, speed = timed(greedy(compiled, model, prompt, options.tokens), streamer.put)
    streamer.end()
    expected, eager_speed = timed(greedy(step, model, prompt, options.tokens), lambda _: None)
    same = next((at for at, (a, b) in enumerate(zip(found, expected, strict=True)) if a != b), len(found))
    print(f"\ntoroid: {speed:.1f} tokens/s; eager: {eager_speed:.1f} ({speed / eager_speed:.2f}x)")
    print(f"the first {same} of {len(found)} tokens are eager's")
    return int(options.weights == "f32" and found != expected)


if __name__ == "__main__":
    sys.exit(main())
