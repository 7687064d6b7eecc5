"""A profile's model knobs under ``exec``, in the libraries and kinds of process that people use."""

import importlib.util
import json
import sys
from pathlib import Path

import pytest
from conftest import cli, needs_kernels, script

from threadbench.kernels._native import library

PROFILE = """
format = 1
[settings]
memory_format = "channels_last"
conv = "winograd"
linear = "onednn"
fuse = true
"""
# Each program ends by printing its answer, and what the copy of the package inside it reads back.
ENDING = """
import json, torch

def finish(answer):
    readings = getattr(torch.nn.Module.__call__, "threadbench_read_back", list)()
    line = json.dumps([answer, {each.knob: each.value for each in readings}])
    print(f"\\n{line}\\n", end="", flush=True)
"""


def needs(*packages):
    lacking = [each for each in packages if not importlib.util.find_spec(each)]
    return pytest.mark.skipif(bool(lacking), reason=f"needs {', '.join(lacking)}")


def under_exec(*words):
    Path("threadbench.toml").write_text(PROFILE)
    script(ENDING, "ending.py")
    done = cli("exec", "--", sys.executable, *words)
    assert done.returncode == 0, done.stderr
    assert "threadbench:" not in done.stderr.removeprefix("threadbench: applying"), done.stderr
    return [json.loads(line) for line in done.stdout.splitlines() if line.startswith("[[")]


@pytest.mark.slow
@needs("transformers", "sentence_transformers", "accelerate", "lightning")
def test_trainer_lightning_and_sentence_transformers_give_stocks_answers():
    program = script("""
        import lightning, sentence_transformers, torch, transformers
        from ending import finish

        config = transformers.BertConfig(
            vocab_size=9, hidden_size=16, num_hidden_layers=1, num_attention_heads=2
        )

        def with_trainer():
            model = transformers.BertForSequenceClassification(config)
            rows = [{"input_ids": torch.randint(9, (6,)), "labels": at % 2} for at in range(12)]
            arguments = transformers.TrainingArguments(
                "out", per_device_train_batch_size=4, optim="adamw_torch", report_to=[]
            )
            loss = transformers.Trainer(model, arguments, train_dataset=rows).train().training_loss
            model.bert.save_pretrained("bert")
            return loss

        def with_sentences():
            words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "a", "b", "c", "d"]
            vocabulary = {word: at for at, word in enumerate(words)}
            transformers.BertTokenizer(vocabulary).save_pretrained("bert")
            model = sentence_transformers.SentenceTransformer("bert", device="cpu")
            return float(model.encode(["a b", "c d a", "b"], batch_size=2)[:, :3].sum())

        class Images(lightning.LightningModule):
            def __init__(self):
                super().__init__()
                first, last = torch.nn.Conv2d(8, 8, 3), torch.nn.Conv2d(8, 1, 3)
                self.net = torch.nn.Sequential(first, torch.nn.ReLU(), torch.nn.Dropout(), last)

            def training_step(self, batch):
                return self.net(batch).view(-1).square().mean()

            def configure_optimizers(self):
                return torch.optim.SGD(self.parameters(), 0.1)

        def with_lightning():
            model = Images()
            trainer = lightning.Trainer(max_epochs=1, accelerator="cpu", logger=False)
            trainer.fit(model, torch.utils.data.DataLoader(torch.randn(12, 8, 6, 6), 4))
            return model.net[0].weight.sum().item()

        def answers():
            torch.manual_seed(0)
            return [with_trainer(), with_sentences(), with_lightning()]

        finish(answers())
        torch.nn.Module.__call__ = torch.nn.Module._wrapped_call_impl
        finish(answers())
    """)
    (answers, reached), (stock, _) = under_exec(program)
    assert answers == pytest.approx(stock, rel=1e-3)
    assert reached["linear"] == "onednn" and reached["fused optimizer"]
    assert reached["memory_format layers"] == "2 of 2"


@pytest.mark.slow
def test_workers_get_the_knobs_without_numpy_and_their_checkpoints_are_plain():
    program = script("""
        import sys
        sys.modules["numpy"] = None
        import multiprocessing, torch
        from ending import finish

        def work(name):
            model = torch.nn.Sequential(torch.nn.Conv2d(8, 8, 3), torch.nn.ReLU())
            output = model(torch.ones(1, 8, 5, 5))
            torch.save([model, output], name)
            finish([name, "threadbench" in sys.modules])

        if __name__ == "__main__":
            for method in ("fork", "spawn"):
                worker = multiprocessing.get_context(method).Process(target=work, args=[method])
                worker.start()
                worker.join()
    """)
    said = under_exec(program)
    assert [answer for answer, _ in said] == [["fork", False], ["spawn", False]]
    assert all(reached["memory_format"] == "channels_last" for _, reached in said)
    assert not any(b"threadbench" in Path(name).read_bytes() for name in ("fork", "spawn"))


@pytest.mark.slow
def test_ranks_get_the_knobs_and_average_stocks_gradients():
    program = script("""
        import os, torch
        from ending import finish

        torch.distributed.init_process_group("gloo")
        torch.manual_seed(0)
        net = torch.nn.Sequential(torch.nn.Conv2d(8, 8, 3), torch.nn.Conv2d(8, 8, 3))
        images = torch.randn(2, 3, 8, 6, 6)
        as_stock = net[1].forward(net[0].forward(images.flatten(0, 1)))
        (expected,) = torch.autograd.grad(as_stock.square().mean(), net[0].weight)
        model = torch.nn.parallel.DistributedDataParallel(net)
        model(images[torch.distributed.get_rank()]).square().mean().backward()
        finish([((net[0].weight.grad - expected).norm() / expected.norm()).item()])
        torch.distributed.barrier()
        os._exit(0)  # on a busy machine gloo's threads may abort Python's shutdown, in stock too
    """)
    said = under_exec("-m", "torch.distributed.run", "--standalone", "--nproc-per-node=2", program)
    assert len(said) == 2
    assert all(
        error < 1e-4 and reached["memory_format"] == "channels_last" for (error,), reached in said
    )


def test_a_program_without_torch_loads_next_to_nothing():
    program = script("""
        import json, sys
        print(json.dumps([sorted(n for n in sys.modules if n.startswith("_threadbench")), {}]))
    """)
    ((loaded, _),) = under_exec(program)
    assert loaded == ["_threadbench", "_threadbench._runtimes", "_threadbench._runtimes.imports"]


@needs_kernels()
def test_the_compiled_kernels_are_found_from_inside_a_program():
    program = script("""
        import torch
        from ending import finish

        with torch.no_grad():
            model = torch.nn.Sequential(torch.nn.Conv2d(16, 16, 3), torch.nn.ReLU())
            model(torch.ones(1, 16, 20, 20))
        finish([])
    """)
    [(_, readings)] = under_exec(program)
    assert library.loaded().variant.name in readings.values() and readings["fuse"] is True
