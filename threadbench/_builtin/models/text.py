"""Language models: ``bert``, ``gpt2`` and ``gpt2_autocomplete``."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from threadbench._builtin.models import DTYPES
from threadbench._errors import InputError
from threadbench._settings.values import count
from threadbench._workloads.api import workload
from threadbench._workloads.model import Model
from threadbench._workloads.signature import with_choices

if TYPE_CHECKING:
    from threadbench._workloads.jobs import Job

_TOKENS = {"pretrain": 128, "squad": 384, "glue": 128}
_MASKED = 20


def _layer_multiply_adds(tokens: int, context: int, width: int) -> int:
    """Count a transformer layer's multiply-adds: its weights, and attention over ``context``."""
    return tokens * width * (12 * width + 2 * context)


@workload
@with_choices(task=_TOKENS, dtype=DTYPES)
def bert(batch: int = 8, task: str = "pretrain", dtype: str = "float32") -> Model:
    """BERT base: pretrain or glue on 128 tokens, or squad on 384"""
    from threadbench._builtin.networks.bert import LAYERS, VOCABULARY, WIDTH, Bert
    from threadbench._builtin.networks.weights import built, cross_entropy, whole_numbers

    tokens = _TOKENS[task]
    inputs = [whole_numbers(VOCABULARY, batch, tokens), whole_numbers(2, batch, tokens)]
    losses = [cross_entropy(tokens, batch, 2) if task == "squad" else cross_entropy(2, batch)]
    multiply_adds = LAYERS * _layer_multiply_adds(tokens, tokens, WIDTH)
    multiply_adds += WIDTH * (2 * tokens if task == "squad" else WIDTH + 2)
    if task == "pretrain":
        inputs.append(whole_numbers(tokens, batch, _MASKED))
        losses.append(cross_entropy(VOCABULARY, batch, _MASKED))
        multiply_adds += _MASKED * WIDTH * (WIDTH + VOCABULARY)

    def loss(outputs: Any) -> Any:
        return sum(each(logits) for each, logits in zip(losses, outputs, strict=True))

    module = built(Bert, dtype, task)
    flops = 2 * batch * multiply_adds
    return Model(module, tuple(inputs), loss, independent_samples=True, flops=flops)


@workload
@with_choices(dtype=DTYPES)
def gpt2(batch: int = 4, seq: int = 128, past: int = 0, dtype: str = "float32") -> Model:
    """GPT-2 on seq new tokens, after past cached ones"""
    import torch

    from threadbench._builtin.networks.gpt2 import Gpt2, Gpt2Size
    from threadbench._builtin.networks.weights import built, normal, whole_numbers

    shape = Gpt2Size()
    if count("seq", seq, 2**31) + count("past", past, 2**31, least=0) > shape.n_positions:
        raise InputError(f"seq {seq} and past {past} are too long: {shape.n_positions} together")
    module: Any = built(Gpt2, dtype, shape)
    size = module.cache_shape(batch, past)
    cache = [normal(*size, dtype=dtype, seed=n) for n in range(2 * shape.n_layer if past else 0)]
    multiply_adds = shape.n_layer * _layer_multiply_adds(seq, seq + past, shape.n_embd)
    flops = 2 * batch * (multiply_adds + seq * shape.n_embd * shape.vocab_size)
    inputs = whole_numbers(shape.vocab_size, batch, seq), cache
    return Model(module, inputs, torch.mean, independent_samples=True, flops=flops)


@workload
def gpt2_autocomplete(
    queries: str = "",
    beams: int = 4,
    tokens: int = 5,
    model: str = "random",
    tsv: str = "autocomplete.tsv",
) -> Job:
    """Beam search over a file of queries, one a line, with its latencies"""
    from threadbench._builtin.autocomplete import files, pretrained
    from threadbench._builtin.autocomplete.job import Autocomplete, Decoding

    decoding = Decoding(model, count("beams", beams, 256), count("tokens", tokens, 1023), tsv)
    lines = files.read_queries(queries)
    files.check_table(tsv)
    return Autocomplete(pretrained.load(model), lines, decoding)
