"""One contender, in a process of its own. Each line on standard input asks for one turn.

python contenders.py NAME NETWORK PHASE BATCH FOLDER
"""

import runpy
import struct
import sys
from collections.abc import Callable
from pathlib import Path
from statistics import median
from time import perf_counter
from typing import Any

import networks
import numpy as np
import torch
from torch import nn

Call = Callable[[], Any]
SGEMM_SIDE = 2048
LEAST_SECONDS = 0.15  # of one turn


def stock(network: nn.Module, images: torch.Tensor, phase: str, folder: Path) -> Call:
    def step() -> torch.Tensor:
        network.zero_grad()
        torch.manual_seed(0)  # for dropout
        loss = networks.loss(network(images))
        loss.backward()
        return loss.detach()

    return step if phase == "step" else torch.no_grad()(lambda: network(images))


def backend(network: nn.Module, images: torch.Tensor, phase: str, folder: Path) -> Call:
    return stock(torch.compile(network, backend="threadbench"), images, phase, folder)


def tuned(network: nn.Module, images: torch.Tensor, phase: str, folder: Path) -> Call:
    import threadbench as tb

    model = tb.Model(network, images, networks.loss)
    settings = tb.Settings(
        memory_format="channels_last", conv="winograd", linear="native", fuse=True
    )

    def call() -> Any:
        if phase == "step":
            network.zero_grad()
        return getattr(model, phase)(settings)

    return call


def _exported(network: nn.Module, images: torch.Tensor, folder: Path) -> str:
    path = folder / f"batch-{len(images)}.onnx"
    if not path.exists():
        torch.onnx.export(network, (images,), path, input_names=["images"], dynamo=False)
    return str(path)


def onnxruntime(network: nn.Module, images: torch.Tensor, phase: str, folder: Path) -> Call:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    session = onnxruntime.InferenceSession(_exported(network, images, folder), options)
    return lambda: session.run(None, {"images": images.numpy()})[0]


def openvino(network: nn.Module, images: torch.Tensor, phase: str, folder: Path) -> Call:
    import openvino

    options = {"INFERENCE_PRECISION_HINT": "f32", "INFERENCE_NUM_THREADS": torch.get_num_threads()}
    compiled = openvino.Core().compile_model(_exported(network, images, folder), "CPU", options)
    return lambda: compiled(images.numpy())[0]


def _ncnn_layer(layer: nn.Module, then_relu: bool) -> tuple[str, dict[int, int]]:
    """Its type, and its parameters by ncnn's numbers for them."""
    if isinstance(layer, nn.MaxPool2d):
        return "Pooling", {0: 0, 1: 2, 2: 2}
    outputs, weights = len(layer.weight), layer.weight.numel()
    if isinstance(layer, nn.Conv2d):
        return "Convolution", {0: outputs, 1: 3, 4: 1, 5: 1, 6: weights, 9: int(then_relu)}
    return "InnerProduct", {0: outputs, 1: 1, 2: weights, 9: int(then_relu)}


def ncnn(network: nn.Sequential, images: torch.Tensor, phase: str, folder: Path) -> Call:
    """For VGG only. ncnn has no batches, so it takes the images one by one."""
    import ncnn

    rows, weights = ["Input input 0 1 0"], bytearray()
    for layer, following in zip(network, [*network[1:], None], strict=True):
        if isinstance(layer, nn.ReLU | nn.Flatten):
            continue
        kind, parameters = _ncnn_layer(layer, isinstance(following, nn.ReLU))
        spelled = " ".join(f"{key}={value}" for key, value in parameters.items())
        rows.append(f"{kind} layer{len(rows)} 1 1 {len(rows) - 1} {len(rows)} {spelled}")
        if kind != "Pooling":
            weights += struct.pack("I", 0)  # the tag for float32
            weights += b"".join(each.detach().numpy().tobytes() for each in layer.parameters())
    (folder / "net.param").write_text("\n".join(["7767517", f"{len(rows)} {len(rows)}", *rows, ""]))
    (folder / "net.bin").write_bytes(weights)
    net = ncnn.Net()
    for option in ("fp16_storage", "fp16_packed", "fp16_arithmetic", "bf16_storage"):
        setattr(net.opt, f"use_{option}", False)
    net.opt.num_threads = torch.get_num_threads()
    if net.load_param(str(folder / "net.param")) or net.load_model(str(folder / "net.bin")):
        raise SystemExit("ncnn could not load the network")

    def one(image: np.ndarray) -> np.ndarray:
        extractor = net.create_extractor()
        extractor.input("0", ncnn.Mat(image))
        return np.array(extractor.extract(str(len(rows) - 1))[1])

    return lambda: np.stack([one(image) for image in images.numpy()])


def sgemm(library: str) -> Call:
    """With no output to check."""
    a, out = torch.randn(SGEMM_SIDE, SGEMM_SIDE), torch.empty(SGEMM_SIDE, SGEMM_SIDE)

    def call() -> None:
        if library == "numpy":
            np.matmul(a.numpy(), a.numpy(), out=out.numpy())
        elif library == "torch":
            torch.mm(a, a, out=out)
        else:
            torch.ops.mkldnn._linear_pointwise(a, a, None, "none", [], "")

    return call


def made(name: str, network_name: str, phase: str, batch: int, folder: Path) -> Call:
    if name.startswith("sgemm-"):
        return sgemm(name.removeprefix("sgemm-"))
    network, images = networks.built(network_name, batch)
    network.train(phase == "step")
    if ":" in name:  # someone else's: a function from the network to its forward pass
        path, function = name.rsplit(":", 1)
        forward = runpy.run_path(path)[function](network.to(memory_format=torch.channels_last))
        images = images.contiguous(memory_format=torch.channels_last)
        return lambda: forward(images)
    return globals()[name](network, images, phase, folder)


if __name__ == "__main__":
    name, network_name, phase, batch, folder = sys.argv[1:]
    call = made(name, network_name, phase, int(batch), Path(folder))
    for line in sys.stdin:
        times = []
        while sum(times) < LEAST_SECONDS:  # the first call after a pause finds the caches cold
            started = perf_counter()
            output = call()
            times.append(perf_counter() - started)
        seconds = median(times)
        if line.strip():
            np.save(line.strip(), np.asarray([] if output is None else output))
        print(seconds, flush=True)
