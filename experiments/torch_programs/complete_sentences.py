"""Complete sentences with a pretrained DistilGPT2, in beams of four."""

import time
import zlib

from transformers import AutoTokenizer, GPT2LMHeadModel

NAME = "distilbert/distilgpt2"
tokenizer = AutoTokenizer.from_pretrained(NAME)
model = GPT2LMHeadModel.from_pretrained(NAME)
texts = []

started = time.perf_counter()
for opening in ("The night train left", "A good benchmark is", "Her garden was full of", "In 1900"):
    tokens = model.generate(
        **tokenizer(opening, return_tensors="pt"),
        num_beams=4,
        min_new_tokens=24,
        max_new_tokens=24,
        pad_token_id=tokenizer.eos_token_id,
    )
    texts.append(tokenizer.decode(tokens[0]))
print("work_seconds", time.perf_counter() - started)
print("checksum", zlib.crc32(repr(texts).encode()))
