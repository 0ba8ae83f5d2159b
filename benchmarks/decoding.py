"""Time one step of token generation against llama.cpp, and against the time that memory needs to deliver the weights.

    pip install gguf llama-cpp-python && python benchmarks/decoding.py

Both run a Llama of the same sizes and weight format, with random weights and 500 tokens in a cache of 2,048. llama.cpp
keeps its defaults: a 16-bit cache, and activations rounded to 8 bits where the weights are quantised.
"""

import importlib
import sys
import tempfile
from functools import partial
from pathlib import Path

import gguf
import llama_cpp
import torch
from transformers import LlamaConfig, LlamaForCausalLM, StaticCache

from toroid.tuning.timing import take_turns

sys.path.append(str(Path(__file__).parents[1] / "examples"))
quantise = importlib.import_module("generate").quantise
CONFIG = LlamaConfig(
    hidden_size=1536,
    intermediate_size=4096,
    num_hidden_layers=8,
    num_attention_heads=12,
    num_key_value_heads=4,
    vocab_size=16384,
)
FILLED, CACHE, ROUNDS = 500, 2048, 7
FORMATS = {"f32": "F32", "bf16": "BF16", "int8": "Q8_0", "int4": "Q4_0"}
CASES = [("f32", 1), ("bf16", 1), ("int8", 1), ("int4", 1), ("int8", 8)]


def save_as_gguf(model, path, weights):
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_tokenizer_model("none")
    writer.add_vocab_size(CONFIG.vocab_size)
    writer.add_context_length(CACHE)
    writer.add_block_count(CONFIG.num_hidden_layers)
    writer.add_embedding_length(CONFIG.hidden_size)
    writer.add_feed_forward_length(CONFIG.intermediate_size)
    writer.add_head_count(CONFIG.num_attention_heads)
    writer.add_head_count_kv(CONFIG.num_key_value_heads)
    writer.add_layer_norm_rms_eps(CONFIG.rms_norm_eps)
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, CONFIG.num_hidden_layers)
    for name, tensor in model.state_dict().items():
        kind = gguf.GGMLQuantizationType[FORMATS[weights] if tensor.ndim > 1 else "F32"]
        writer.add_tensor(names.get_name(name, [".weight"]), gguf.quantize(tensor.numpy(), kind), raw_dtype=kind)
    for write in (
        writer.write_header_to_file,
        writer.write_kv_data_to_file,
        writer.write_tensors_to_file,
        writer.close,
    ):
        write()


def llama_cpp_step(path, sequences):
    settings = llama_cpp.llama_context_default_params()
    settings.n_ctx, settings.n_seq_max = CACHE * sequences, sequences
    settings.n_threads = settings.n_threads_batch = torch.get_num_threads()
    model = llama_cpp.llama_model_load_from_file(bytes(path), llama_cpp.llama_model_default_params())
    context, batch = llama_cpp.llama_init_from_model(model, settings), llama_cpp.llama_batch_init(FILLED, 0, 1)

    def decode(tokens):
        for batch.n_tokens, (sequence, position) in enumerate(tokens, 1):
            at = batch.n_tokens - 1
            batch.token[at], batch.pos[at], batch.logits[at] = position, position, position == FILLED
            batch.n_seq_id[at], batch.seq_id[at][0] = 1, sequence
        assert llama_cpp.llama_decode(context, batch) == 0

    def step():
        decode((sequence, FILLED) for sequence in range(sequences))
        llama_cpp.llama_memory_seq_rm(llama_cpp.llama_get_memory(context), -1, FILLED, -1)

    for sequence in range(sequences):
        decode((sequence, position) for position in range(FILLED))
    return step


def toroid_step(model, sequences, **options):
    cache, tokens = StaticCache(CONFIG, max_cache_len=CACHE), torch.ones(sequences, 1, dtype=torch.long)
    cache.early_initialization(sequences, CONFIG.num_key_value_heads, CONFIG.head_dim, model.dtype, tokens.device)

    def step(function):
        torch._foreach_copy_(lengths, filled)
        return function(tokens, None, None, cache).logits  # the cache's keyword differs between versions

    lengths = [layer.cumulative_length for layer in cache.layers]
    filled = [torch.full_like(length, FILLED) for length in lengths]
    compiled = torch.compile(model, backend="toroid", fullgraph=True, options={"freeze": True, **options})
    found, expected = step(compiled).float(), step(model).float()
    error = (found - expected).norm() / expected.norm()
    assert error < (0.03 if model.dtype is torch.bfloat16 else 1e-5), error
    return partial(step, compiled)


@torch.no_grad()
def main():
    silence = llama_cpp.llama_log_callback(lambda *_: None)
    llama_cpp.llama_log_set(silence, None)
    llama_cpp.llama_backend_init()
    torch.manual_seed(0)
    print("| Weights | Sequences | Toroid, ms | Against llama.cpp | Of memory's speed | With `batch_invariant` |")
    print("|---|--:|--:|--:|--:|--:|")
    for weights, sequences in CASES:
        torch.compiler.reset()
        model = LlamaForCausalLM(CONFIG).eval()
        with tempfile.TemporaryDirectory() as folder:
            save_as_gguf(model, path := Path(folder, "model.gguf"), weights)
            model = model.bfloat16() if weights == "bf16" else model
            quantise(model, weights)
            read = torch.ones(sum(x.nbytes for name, x in model.state_dict().items() if "embed" not in name) // 4)
            calls = {
                "ours": toroid_step(model, sequences),
                "theirs": llama_cpp_step(path, sequences),
                "memory": read.sum,
            }
            calls["invariant"] = toroid_step(model, sequences, batch_invariant=True)
            turns = take_turns(calls, ROUNDS, seconds=0.3)
        theirs, memory, invariant = (turns.speedup("ours", rival).ratio for rival in ("theirs", "memory", "invariant"))
        cells = f"{1e3 * turns.seconds('ours'):.3g} | {theirs:.2f}x | {memory:.0%} | {1 / invariant:.2f}x"
        print(f"| {weights} | {sequences} | {cells} |", flush=True)


if __name__ == "__main__":
    main()
