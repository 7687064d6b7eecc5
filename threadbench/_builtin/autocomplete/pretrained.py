"""A GPT-2 and its tokenizer: random, or from a folder or the Hugging Face hub."""

from __future__ import annotations

import json
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any

import torch

from threadbench._builtin.networks.gpt2 import Gpt2, Gpt2Size
from threadbench._builtin.networks.weights import built
from threadbench._errors import InputError, require, shown

RANDOM = "random"
_USUAL = {
    "model_type": "gpt2",
    "activation_function": "gelu_new",
    "scale_attn_weights": True,
    "scale_attn_by_inverse_layer_idx": False,
    "tie_word_embeddings": True,
}


@dataclass(frozen=True)
class Language:
    """A network with its tokenizer."""

    network: Gpt2
    encode: Callable[[str], list[int]]
    decode: Callable[[list[int]], str]
    end: int  # the token that ends a text


def _random() -> Language:
    """Return a GPT-2 with random weights. Nothing is downloaded, so tokens are UTF-8 bytes."""
    network: Any = built(Gpt2, "float32", Gpt2Size())
    return Language(
        network,
        lambda text: list(text.encode()),
        lambda ids: "".join(f"<{each}>" for each in ids),
        Gpt2Size().vocab_size - 1,
    )


def _file(model: str, name: str) -> str:
    if (folder := Path(model).expanduser()).is_dir():
        if not (folder / name).is_file():
            raise InputError(f"the folder {model} has no {name}")
        return str(folder / name)
    from huggingface_hub import hf_hub_download

    try:
        return str(hf_hub_download(model, name))
    except Exception as error:  # the hub's client raises its HTTP library's errors too
        reason = str(error).strip().partition("\n")[0][:200]
        raise InputError(
            f"model {shown(model)} is not a folder, and the hub gave: {reason}"
        ) from error


@lru_cache(maxsize=1)
def _real(model: str) -> Language:
    require("a model with real weights", "hub", "huggingface_hub", "safetensors", "tokenizers")
    from safetensors.torch import load_file
    from tokenizers import Tokenizer

    config = json.loads(Path(_file(model, "config.json")).read_bytes())
    for key, usual in _USUAL.items():
        if config.get(key, usual) != usual:
            raise InputError(f"{model} is not a plain GPT-2: its {key} is {shown(config[key])}")
    shape = Gpt2Size(**{key: config[key] for key in Gpt2Size._fields if key in config})
    tokenizer = Tokenizer.from_file(_file(model, "tokenizer.json"))
    tokenizer.no_truncation()
    saved = load_file(_file(model, "model.safetensors"))
    saved = {name.removeprefix("transformer."): weight for name, weight in saved.items()}
    with torch.device("meta"):
        network = Gpt2(shape)
    # The published linear layers keep their inputs first, and torch's their outputs.
    weights = {
        name: (saved[name].t() if ".c_" in name else saved[name]).float().contiguous().clone()
        for name in network.state_dict()
    }
    network.load_state_dict(weights, assign=True)
    end = config.get("eos_token_id") or shape.vocab_size - 1
    return Language(network, lambda text: tokenizer.encode(text).ids, tokenizer.decode, end)


def load(model: str) -> Language:
    return _random() if model == RANDOM else _real(model)
