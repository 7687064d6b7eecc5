"""The time of one generated token, once warm: stock, the backend, and CTranslate2.

pip install '.[peers]'
python experiments/generating.py

The model is SmolLM2-135M. A token's time is the difference between generating 65 and generating 1.
"""

import tempfile
from collections.abc import Callable
from functools import partial
from statistics import median
from time import sleep

import ctranslate2
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer
from turns import in_turns, timed, with_interval

CHECKPOINT = "HuggingFaceTB/SmolLM2-135M-Instruct"
TOKENS, ROUNDS = 64, 5
Generate = Callable[[int], list[int]]

tokenizer = AutoTokenizer.from_pretrained(CHECKPOINT)
prompt = tokenizer("The history of the bicycle begins in the early years of", return_tensors="pt")


def with_torch(dtype: torch.dtype, is_compiled: bool) -> Generate:
    model = AutoModelForCausalLM.from_pretrained(CHECKPOINT, dtype=dtype)
    if is_compiled:
        model.forward = torch.compile(model.forward, backend="threadbench", dynamic=True)

    def generate(count: int) -> list[int]:
        found = model.generate(
            **prompt, min_new_tokens=count, max_new_tokens=count, do_sample=False
        )
        return found[0, -count:].tolist()

    return generate


def with_ctranslate2() -> Generate:
    with tempfile.TemporaryDirectory() as folder:
        ctranslate2.converters.TransformersConverter(CHECKPOINT).convert(
            folder, None, "float32", True
        )
        generator = ctranslate2.Generator(folder, intra_threads=torch.get_num_threads())
    words = tokenizer.convert_ids_to_tokens(prompt["input_ids"][0])

    def generate(count: int) -> list[int]:
        options = {"min_length": count, "max_length": count, "include_prompt_in_result": False}
        return generator.generate_batch([words], **options)[0].sequences_ids[0]

    return generate


def token_seconds(generate: Generate) -> float:
    sleep(0.3)  # the other side's threads spin for a while
    return (timed(partial(generate, TOKENS + 1)) - timed(partial(generate, 1))) / TOKENS


for dtype in (torch.float32, torch.bfloat16):
    sides = {"stock": with_torch(dtype, False), "threadbench": with_torch(dtype, True)}
    sides |= {"CTranslate2": with_ctranslate2()} if dtype is torch.float32 else {}
    texts = {name: generate(TOKENS) for name, generate in sides.items()}
    weights = torch.ones(134_515_008 * dtype.itemsize // 4)  # as many bytes as the model has
    timers = {name: partial(token_seconds, generate) for name, generate in sides.items()}
    times = in_turns(timers | {"reading the weights": partial(timed, weights.sum, 5)}, ROUNDS)
    print(dtype)
    for name, seconds in times.items():
        text = (
            ""
            if name not in texts
            else "stock's text"
            if texts[name] == texts["stock"]
            else "other text"
        )
        lead = "" if name == "threadbench" else with_interval(seconds, times["threadbench"])
        print(f"  {name:<20}{median(seconds) * 1e3:6.1f} ms  {text:<13} {lead}")
