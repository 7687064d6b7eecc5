"""A service that embeds a few sentences for each request, for experiments/service.py."""

import torch
from fastapi import FastAPI
from transformers import AutoModel, AutoTokenizer

CHECKPOINT = "sentence-transformers/all-MiniLM-L6-v2"
tokenizer, model = AutoTokenizer.from_pretrained(CHECKPOINT), AutoModel.from_pretrained(CHECKPOINT)
app = FastAPI()


@torch.inference_mode()
def embedded(sentences):
    return model(**tokenizer(sentences, padding=True, return_tensors="pt"))[0].mean(1)


@app.get("/")
def embed(text: str = "How should the cores of a small server be split among its workers?"):
    return embedded([text * (1 + number) for number in range(4)])[:, 0].tolist()


embedded(["A warm-up before any fork, as under gunicorn --preload."])
