"""Run pretrained models through Toroid with no fallback, and compare them with eager.

    python examples/pretrained.py [NAME ...]

It downloads each model's weights from Hugging Face.
"""

import copy
import sys
import time

import torch
import transformers as hub

PROMPT = "translate English to German: The compiler turns a graph of tensors into a few fast kernels."


def compiled(model):
    twin = copy.deepcopy(model)
    twin.forward = torch.compile(twin.forward, backend="toroid", options={"fallback": "error"})
    return twin


def largest_difference(model, **inputs):
    with torch.no_grad():
        found, expected = (each(**inputs).logits for each in (compiled(model), model))
    torch.testing.assert_close(found, expected, rtol=1e-3, atol=1e-4 * expected.abs().max().item())
    return f"logits within {(found - expected).abs().max():.1e}"


def tokens(name):
    return hub.AutoTokenizer.from_pretrained(name)(PROMPT, return_tensors="pt")


def distilgpt2():
    model, inputs = hub.AutoModelForCausalLM.from_pretrained("distilbert/distilgpt2"), tokens("distilbert/distilgpt2")
    found, expected = (x.generate(**inputs, max_new_tokens=20, do_sample=False) for x in (compiled(model), model))
    assert torch.equal(found, expected)
    return "the same 20 tokens, with its key-value cache"


def t5():
    model, inputs = hub.AutoModelForSeq2SeqLM.from_pretrained("google-t5/t5-small"), tokens("google-t5/t5-small")
    return largest_difference(model, **inputs, decoder_input_ids=model.generate(**inputs), use_cache=False)


def whisper():
    model = hub.WhisperForConditionalGeneration.from_pretrained("openai/whisper-tiny")
    start = torch.tensor([[50258, 50259, 50359, 50363]])
    return largest_difference(model, input_features=torch.randn(1, 80, 3000), decoder_input_ids=start, use_cache=False)


def classifier(name):
    model = hub.AutoModelForImageClassification.from_pretrained(name)
    return largest_difference(model, pixel_values=torch.randn(1, 3, 224, 224))


def resnet50():
    return classifier("microsoft/resnet-50")


def vit():
    return classifier("google/vit-base-patch16-224")


def distilbert():
    """Dropout is off, since Toroid's random numbers are not eager's."""
    name, quiet = (
        "distilbert/distilbert-base-uncased",
        {"dropout": 0.0, "attention_dropout": 0.0, "seq_classif_dropout": 0.0},
    )
    model = hub.AutoModelForSequenceClassification.from_pretrained(name, **quiet).train()
    texts = ["A fine, moving film.", "Dull from start to finish.", "I loved it.", "A waste of two hours."]
    batch = hub.AutoTokenizer.from_pretrained(name)(texts, padding=True, return_tensors="pt")
    curves = []
    for each in (compiled(model), model):
        optimiser, losses = torch.optim.AdamW(each.parameters(), 2e-5), []
        for _ in range(20):
            loss = each(batch.input_ids, batch.attention_mask, labels=torch.tensor([1, 0, 1, 0])).loss
            loss.backward()
            optimiser.step()
            optimiser.zero_grad()
            losses.append(loss.item())
        curves.append(torch.tensor(losses))
    torch.testing.assert_close(*curves, rtol=1e-2, atol=0)
    return f"20 steps from {losses[0]:.3f} to {losses[-1]:.3f}, losses within {(curves[0] - curves[1]).abs().max():.1e}"


MODELS = {each.__name__: each for each in (distilgpt2, t5, whisper, resnet50, vit, distilbert)}

if __name__ == "__main__":
    if unknown := set(sys.argv[1:]) - set(MODELS):
        sys.exit(f"unknown model {min(unknown)}; choose from {', '.join(MODELS)}")
    for name in sys.argv[1:] or MODELS:
        torch.manual_seed(0)
        torch.compiler.reset()
        start = time.perf_counter()
        print(f"{name}: {MODELS[name]()} ({time.perf_counter() - start:.0f} s)", flush=True)
