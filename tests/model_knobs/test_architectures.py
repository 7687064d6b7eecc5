"""Models of transformers, small and random, under every exact knob at once."""

# ruff: noqa: C408  (keywords read as the configurations do)

import pytest
import torch

import threadbench as tb

transformers = pytest.importorskip("transformers")

EXACT = tb.Settings(memory_format="channels_last", conv="winograd", linear="native", fuse=True)
ENCODER = dict(hidden_size=32, num_hidden_layers=2, num_attention_heads=2, intermediate_size=48)
TEXT = ENCODER | dict(vocab_size=99, pad_token_id=0, bos_token_id=1, eos_token_id=2)
DECODER = TEXT | dict(num_key_value_heads=1, head_dim=16)
VISION = ENCODER | dict(image_size=32, patch_size=8)
BOTH_WAYS = dict(
    d_model=32, encoder_layers=1, decoder_layers=1, encoder_attention_heads=2,
    decoder_attention_heads=2, encoder_ffn_dim=48, decoder_ffn_dim=48, vocab_size=99,
    pad_token_id=0, bos_token_id=1, eos_token_id=2, decoder_start_token_id=1,
)  # fmt: skip
TOKENS = {"input_ids": torch.arange(3, 23).view(2, 10)}
ANSWERS = {"decoder_input_ids": torch.arange(3, 13).view(2, 5)}


def noise(name, *sizes):
    return {name: torch.randn(sizes, generator=torch.Generator().manual_seed(0))}


IMAGES = noise("pixel_values", 4, 3, 32, 32)
LARGE_IMAGES = noise("pixel_values", 4, 3, 96, 96)
ARCHITECTURES = {
    "bert": (TEXT, TOKENS),
    "albert": (TEXT | dict(embedding_size=16), TOKENS),
    "distilbert": (TEXT | dict(hidden_dim=48), TOKENS),
    "deberta-v2": (TEXT, TOKENS),
    "mpnet": (TEXT, TOKENS),
    "convbert": (TEXT | dict(embedding_size=32), TOKENS),
    "gpt2": (dict(n_embd=32, n_layer=2, n_head=2, vocab_size=99), TOKENS),
    "gpt_neox": (TEXT, TOKENS),
    "bloom": (dict(hidden_size=32, n_layer=2, n_head=2, vocab_size=99), TOKENS),
    "llama": (DECODER, TOKENS),
    "mixtral": (DECODER | dict(num_local_experts=3), TOKENS),
    "mamba": (dict(hidden_size=16, num_hidden_layers=1, vocab_size=99, state_size=4), TOKENS),
    "t5": (dict(d_model=32, d_kv=8, d_ff=48, num_layers=1, vocab_size=99), TOKENS | ANSWERS),
    "bart": (BOTH_WAYS, TOKENS | ANSWERS),
    "whisper": (
        BOTH_WAYS | dict(num_mel_bins=8, max_source_positions=10),
        noise("input_features", 2, 8, 20) | ANSWERS,
    ),
    "wav2vec2": (
        ENCODER | dict(conv_dim=[16], conv_stride=[16], conv_kernel=[16], mask_time_prob=0),
        noise("input_values", 2, 400),
    ),
    "vit": (VISION | dict(hidden_dropout_prob=0.1), IMAGES),
    "dinov2": (VISION, IMAGES),
    "clip": (dict(text_config=TEXT, vision_config=VISION), TOKENS | IMAGES),
    "swin": (dict(embed_dim=16, depths=[2, 1], num_heads=[2, 2], window_size=4), IMAGES),
    "segformer": (dict(hidden_sizes=[8, 16, 20, 32], depths=[1] * 4), LARGE_IMAGES),
    "resnet": (dict(embedding_size=16, hidden_sizes=[32, 64], depths=[2, 1]), IMAGES),
    "regnet": (dict(hidden_sizes=[16, 32], depths=[1, 1], groups_width=8), IMAGES),
    "convnext": (dict(hidden_sizes=[16, 32], depths=[1, 1], num_stages=2), IMAGES),
    "mobilenet_v2": (dict(depth_multiplier=0.25, initializer_range=0.2), LARGE_IMAGES),
    "poolformer": (dict(hidden_sizes=[8, 16, 16, 32], depths=[1] * 4), IMAGES),
}  # fmt: skip


def error(found, expected):
    found, expected = (torch.cat([t.flatten() for t in each]) for each in (found, expected))
    return (found - expected).norm() / expected.norm()


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    ("name", "policy"),
    [(name, policy) for policy in ("never", "always") for name in ARCHITECTURES],
)
def test_outputs_and_gradients_are_stocks(name, policy, monkeypatch):
    sizes, inputs = ARCHITECTURES[name]
    monkeypatch.setenv("THREADBENCH_CAPTURE", policy)

    def run(settings):
        torch.manual_seed(0)
        model = transformers.AutoModel.from_config(transformers.AutoConfig.for_model(name, **sizes))
        with tb.use(settings):
            with torch.no_grad():
                inferred = [model.eval()(**inputs)[0] for _ in range(3)]
            trained = model.train()(**inputs)[0]
            trained.backward(torch.randn(trained.shape))
            reached = {each["knob"]: each["value"] for each in tb.current()}
        gradients = [each.grad for each in model.parameters() if each.grad is not None]
        return inferred, [trained], gradients, reached

    found, expected = run(EXACT), run(tb.Settings())
    assert error(found[0], expected[0]) < 1e-3 and error(found[1], expected[1]) < 1e-3
    assert error(found[2], expected[2]) < 0.05  # a ReLU within rounding of zero may flip
    assert found[0][0].stride() == expected[0][0].stride()
    assert found[3]["linear"] == "native" or found[3]["conv"] == "winograd"
    assert (found[3]["fuse"] is True) == (policy == "always")
