"""``gpt2_autocomplete``, and its agreement with the transformers library."""

import csv
import json
from dataclasses import replace
from pathlib import Path

import pytest
import torch
from conftest import cli, refused, script
from test_backends import needs

import threadbench as tb
from threadbench._builtin.autocomplete import files
from threadbench._builtin.models.text import gpt2_autocomplete
from threadbench._workloads.device import Device

MODEL = "distilbert/distilgpt2"
QUERIES = ["The best way to learn", "I", "東京の天気は", "Thank you very", "The United States of"]
ENDS = [50256, 50256, 50256, 881, 2253]  # the real one is rare, so also " much" and " America"


@pytest.fixture(scope="module")
def theirs():
    transformers = pytest.importorskip("transformers")
    try:
        tokenizer = transformers.AutoTokenizer.from_pretrained(MODEL)
        return tokenizer, transformers.AutoModelForCausalLM.from_pretrained(MODEL).eval()
    except OSError:
        pytest.skip(f"needs {MODEL} from the Hugging Face hub")


@pytest.mark.slow
@pytest.mark.xdist_group("distilgpt2")
@pytest.mark.parametrize(
    "backend", ["torch", pytest.param("onnxruntime", marks=needs("onnxruntime"))]
)
def test_logits_and_beams_are_those_of_transformers(theirs, backend):
    tokenizer, reference = theirs
    job = gpt2_autocomplete(model=MODEL, beams=3, tokens=6)
    job = job if backend == "torch" else job.on_backend(backend)
    ended = 0
    with job.prepared(tb.Settings(), Device()), torch.no_grad():
        for query, end in zip(QUERIES, ENDS, strict=True):
            job._language = replace(job._language, end=end)
            ids = tokenizer(query, return_tensors="pt").input_ids
            logits, *cache = job.step([ids, *job._empty])
            longer = reference(torch.cat([ids, ids[:, :1]], 1)).logits
            assert (logits - longer[:, -2]).abs().max() < 5e-4
            assert (job.step([ids[:, :1], *cache])[0] - longer[:, -1]).abs().max() < 5e-4
            limits = {"max_new_tokens": 6, "eos_token_id": end, "pad_token_id": end}
            beams = reference.generate(ids, num_beams=3, num_return_sequences=3, **limits)
            ours = job.complete(query)[0].suggestions
            width = beams.shape[1] - ids.shape[1]
            assert [each + [end] * (width - len(each)) for each in ours] == beams[
                :, -width:
            ].tolist()
            ended += sum(len(each) < 6 for each in ours)
    assert ended  # so beams that end early were compared too


@pytest.mark.slow
def test_it_reports_latencies_and_writes_each_querys_line():
    Path("q.txt").write_text("\ufeff世界\r\n\r\n  \r\n=1+1\r\na\tb\u2028c", newline="")
    params = {"queries": "q.txt", "beams": [1, 2], "tokens": 2}
    suite = [{"name": "a", "target": "gpt2_autocomplete", "params": params, "repeats": 1}]
    done = cli("run", script(json.dumps(suite), "s.yaml"))
    assert done.returncode == 0 and "tokens/s" in done.stdout and "p99" in done.stdout, done.stderr
    metrics = tb.load("s-run.json").rows[0]["metrics"]
    assert metrics["p50"]["value"] <= metrics["p90"]["value"] <= metrics["p99"]["value"]
    with open("autocomplete.tsv", newline="") as file:
        lines = list(csv.DictReader(file, dialect=csv.excel_tab))
    assert [line["query"] for line in lines] == ["世界", "'=1+1", "a\tb\u2028c"] * 2
    for line in lines:
        assert len(json.loads(line["suggestions"])) == int(line["beams"]) and line["steps"] == "2"
        parts = float(line["model_seconds"]) + float(line["search_seconds"])
        assert parts == pytest.approx(float(line["total_seconds"]), abs=1e-5)


@pytest.mark.slow
def test_bad_files_are_named():
    Path("q.txt").write_text("fine\n\n" + "x" * 1020)
    refused(
        cli("sweep", "gpt2_autocomplete", "--set", "queries=q.txt"), "q.txt, line 3", "too long"
    )
    with pytest.raises(ValueError, match="not a table of suggestions"):
        files.check_table("q.txt")
    with pytest.raises(ValueError, match="has 0 queries"):
        files.read_queries(script("\n\n", "empty.txt"))
