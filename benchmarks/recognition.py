"""The two-stage Caltech-101 network in lcn and in PyTorch: features, and a training step."""

import argparse
import json
import subprocess
import sys
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from timing import FAIR_ENVIRONMENT, best_seconds

import lcn
from lcn.recognition import Network, Stage
from lcn.recognition.training import Trainer

# Each contender gets the batch size that suits it.
BATCHES = [2, 4, 16]
STAGES = [Stage(64, 9, pool_size=10, pool_stride=5), Stage(256, 9, 16, pool_size=6, pool_stride=4)]
NETWORK = Network((1, 143, 143), STAGES, classes=102)
IMAGES = np.random.default_rng(0).standard_normal((max(BATCHES), 1, 143, 143), "float32")
LABELS = np.arange(max(BATCHES), dtype="int32")

# A batch size, a call that returns its features, and one that trains on it and returns the loss.
Calls = Iterator[tuple[int, Callable[[], Any], Callable[[], Any]]]


def with_lcn(name: str) -> Calls:
    library = lcn.load_backend(name)
    x = library.tensor.ftensor4()
    features = library.function([x], NETWORK.build(x).stages[-1])
    step = Trainer(library, NETWORK).step
    for n in BATCHES:
        inputs = IMAGES[:n], LABELS[:n], np.float32(1e-6), np.ones((n, 4096), "float32")
        yield n, lambda n=n: features(IMAGES[:n]), lambda inputs=inputs: step(*inputs)


def with_pytorch(compiled: bool) -> Calls:
    import torch
    import torch.nn.functional as F

    p = {name: torch.tensor(a, requires_grad=True) for name, a in NETWORK.parameters.items()}
    taps = torch.tensor(lcn.gaussian_filter((1, 9), 1.591), dtype=torch.float32)[None, None]
    connected = torch.arange(256)[:, None], torch.tensor(NETWORK.tables[1])

    def banks() -> list[Any]:
        second = torch.zeros(256, 64, 9, 9).index_put(connected, p["stage1.W"])
        return [p["stage0.W"].flip(2, 3), second.flip(2, 3)]

    def local_mean(a: Any) -> Any:
        along = F.conv2d(a.mean(1, keepdim=True), taps, padding="same")
        return F.conv2d(along, taps.transpose(2, 3), padding="same")

    def features(x: Any, filters: list[Any]) -> Any:
        for i, stage in enumerate(STAGES):
            x = (p[f"stage{i}.gain"][:, None, None] * F.conv2d(x, filters[i]).tanh()).abs()
            v = x - local_mean(x)
            s = local_mean(v * v).sqrt()
            x = v / torch.maximum(s, s.mean((2, 3), keepdim=True).clamp(min=1e-4))
            x = F.avg_pool2d(x, stage.pool_size, stage.pool_stride)
        return x

    def loss(x: Any, labels: Any) -> Any:
        scores = features(x, banks()).flatten(1) @ p["dense0.W"] + p["dense0.b"]
        return F.cross_entropy(scores, labels)

    optimizer = torch.optim.Adam(p.values(), 1e-6, fused=True)
    extract, cost = (torch.compile(f, dynamic=False) if compiled else f for f in (features, loss))

    def step(x: Any, labels: Any) -> float:
        optimizer.zero_grad()
        value = cost(x, labels)
        value.backward()
        optimizer.step()
        return value.item()

    # Channels-last filters make oneDNN keep the maps in the layout that it is fastest in.
    fixed = [bank.detach().to(memory_format=torch.channels_last) for bank in banks()]
    for n in BATCHES:
        x, labels = torch.tensor(IMAGES[:n]), torch.tensor(LABELS[:n]).long()
        yield n, torch.no_grad()(lambda x=x: extract(x, fixed)), lambda x=x, y=labels: step(x, y)


CONTENDERS = {
    "lcn PyTensor": lambda: with_lcn("pytensor"),
    "lcn Theano": lambda: with_lcn("theano"),
    "PyTorch": lambda: with_pytorch(False),
    "PyTorch compiled": lambda: with_pytorch(True),
}


def measure(name: str) -> None:
    values, times = None, []
    for n, features, step in CONTENDERS[name]():
        first = [*np.asarray(features())[0].ravel()[::41].tolist(), float(step())]
        values = values or first
        times.append([best_seconds(call, 1.0) / n for call in (features, step)])
    print(json.dumps([values, np.min(times, axis=0).tolist()]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--theano-python", help="the Python of an environment with Theano and lcn")
    parser.add_argument("--contender", choices=CONTENDERS, help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.contender:
        measure(args.contender)
        return

    expected, times = None, {}
    for name in CONTENDERS:
        if python := args.theano_python if "Theano" in name else sys.executable:
            command = [python, __file__, "--contender", name]
            output = subprocess.check_output(command, env=FAIR_ENVIRONMENT, text=True)
            values, times[name] = json.loads(output.splitlines()[-1])
            expected = expected or values
            np.testing.assert_allclose(values, expected, atol=1e-3, err_msg=name)
    peer = np.minimum(times["PyTorch"], times["PyTorch compiled"])
    print("| ms an image | features | training step |\n| --- | --- | --- |")
    for name, found in times.items():
        cells = (f"{t * 1e3:.2f} ({best / t:.1f}×)" for t, best in zip(found, peer, strict=True))
        print(f"| {name} | {' | '.join(cells)} |")


if __name__ == "__main__":
    main()
