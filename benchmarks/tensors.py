"""Default LCN inside PyTorch and JAX, against the best hand-written form in the same library."""

import argparse
import functools
import json
import math
import subprocess
import sys
from collections.abc import Callable, Iterator
from typing import Any

import contenders
import peers
from cases import PASSES, Case
from contenders import Form, Forms
from report import table
from timing import FAIR_ENVIRONMENT, best_seconds
from worker import Steps, probe, wait_until_idle

import lcn

SHAPES = [(128, 32, 24, 24), (12, 256, 14, 14), (6, 3, 375, 500)]
ROUNDS = 5

Row = list[str]


def race(label: list[str], ours: Callable[[], Any], *groups: tuple[str, Forms]) -> Row:
    """Check every form against ours, then time ours and the best of each group in turns."""
    expected = [probe(result) for result in ours()]
    calls, leader = {"lcn": ours}, math.inf
    for library, forms in groups:
        steps = Steps(library)
        steps.forms = list(forms)
        steps.screen(leader)
        steps.check(expected)
        if chosen := steps.choose(leader):
            leader = min(leader, chosen[0])
            calls[f"{library} {chosen[1]}"] = steps.forms[0].call
    seconds = dict.fromkeys(calls, math.inf)
    for _ in range(ROUNDS):
        for name, call in calls.items():
            wait_until_idle()
            seconds[name] = min(seconds[name], best_seconds(call, 0.1))
    own, peer = seconds.pop("lcn"), min(seconds, key=seconds.get)
    best = seconds[peer]
    return [*label, f"{best * 1e3:.3g} {peer}", f"{own * 1e3:.3g}", f"{best / own:.1f}×"]


def in_pytorch(case: Case) -> Row:
    import torch

    x, g = torch.tensor(case.x(), requires_grad=case.gradient), torch.tensor(case.g())

    def ours() -> list[Any]:
        y = lcn.local_contrast_norm(x)
        return [y, *torch.autograd.grad(y, x, g)] if case.gradient else [y]

    return race(
        ["PyTorch", case.label(), PASSES[case.gradient]],
        ours,
        ("eager", contenders.pytorch((), case)),
        ("compiled", contenders.pytorch(("slices", "depthwise", "banded"), case)),
    )


def in_jax(case: Case) -> Row:
    import jax

    @jax.jit
    def ours(x: Any, g: Any) -> list[Any]:
        y, pull_back = jax.vjp(lcn.local_contrast_norm, x)
        return [y, *pull_back(g)] if case.gradient else [y]

    forms, inputs = list(contenders.jax(case)), jax.device_put([case.x(), case.g()])
    label = ["JAX", case.label(), PASSES[case.gradient]]
    return race(label, lambda: jax.block_until_ready(ours(*inputs)), ("jit", iter(forms)))


def training_steps(case: Case) -> Iterator[Row]:
    """Between convolutions, PyTorch's own threads are awake."""
    import torch
    from torch import nn

    samples, maps, *sizes = case.shape
    torch.manual_seed(0)
    images, labels = torch.randn(samples, 3, *sizes), torch.randint(10, (samples,))
    before = nn.Conv2d(3, maps, 5, padding=2)
    after = nn.Sequential(
        *(nn.MaxPool2d(2), nn.Conv2d(maps, 2 * maps, 3), nn.ReLU()),
        *(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(2 * maps, 10)),
    )
    # A rate of zero does the same work, and lets every form be checked on the same weights.
    optimizer = torch.optim.SGD([*before.parameters(), *after.parameters()], lr=0)

    def stepper(normalize: Callable[[Any], Any], compiled: bool) -> Callable[[], Any]:
        def loss() -> Any:
            return nn.functional.cross_entropy(after(normalize(before(images).tanh())), labels)

        run = torch.compile(loss, dynamic=False) if compiled else loss

        def step() -> list[Any]:
            optimizer.zero_grad()
            (value := run()).backward()
            optimizer.step()
            return [value, before.weight.grad / before.weight.grad.norm()]

        return step

    for mode, compiled in ("eager", False), ("compiled", True):
        blurs = peers.blurs(case, contenders._PyTorch(case), fuses=compiled)
        forms = (
            Form(name, stepper(peers.normalizer(case, blur, torch), compiled))
            for name, blur in blurs.items()
        )
        label = ["PyTorch", case.label(), f"{mode} training step"]
        yield race(label, stepper(lcn.local_contrast_norm, compiled), (mode, forms))


def layers(measure: Callable[[Case], Row], shapes: list[tuple[int, ...]]) -> Iterator[Row]:
    return (measure(Case("lcn", shape, gradient)) for shape in shapes for gradient in PASSES)


PARTS: dict[str, Callable[[list[tuple[int, ...]]], Iterator[Row]]] = {
    "pytorch": functools.partial(layers, in_pytorch),
    "training": lambda shapes: training_steps(Case("lcn", shapes[0])),
    "jax": functools.partial(layers, in_jax),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--shape", type=int, nargs=4, help="samples, maps, rows and columns")
    parser.add_argument("--only", choices=PARTS, nargs="+", default=list(PARTS))
    parser.add_argument("--part", help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.part:
        for row in PARTS[args.part]([tuple(args.shape)] if args.shape else SHAPES):
            print(*row, sep=", ", file=sys.stderr)
            print(json.dumps(row))
        return

    rows = [["library", "input", "pass", "hand-written, ms", "lcn, ms", "gain"]]
    for part in args.only:  # Each in a process that holds no other library's threads.
        command = [sys.executable, __file__, *sys.argv[1:], "--part", part]
        output = subprocess.check_output(command, env=FAIR_ENVIRONMENT, text=True)
        rows += map(json.loads, output.splitlines())
    print(table(rows))


if __name__ == "__main__":
    main()
