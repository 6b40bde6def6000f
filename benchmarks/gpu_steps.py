"""Times training steps on random tensors, each against its baseline in the same run. gpu.py runs this."""

import argparse
import statistics
import time
from collections.abc import Callable
from itertools import count
from typing import Any
from unittest.mock import patch

import numpy as np
import torch
from timm.optim import create_optimizer_v2
from torch.nn import functional

import visionmlp
from visionmlp.config.recipe import Recipe
from visionmlp.core.distributed import Distributed
from visionmlp.tasks import task_for
from visionmlp.training.augment import Draws
from visionmlp.training.objective import Supervised
from visionmlp.training.schedule import MicroBatch
from visionmlp.training.state import TrainState

CLASSES = 10
RATE = 1e-6  # Larger steps would soon learn the batch.
MUON = "nmuon"  # of the recipe `fast`
WARM_UP = 4  # steps, in which `--compile` compiles and captures

Step = Callable[[], object]


class Bench:
    def __init__(self, small: bool) -> None:
        self.small, self.device = small, torch.device("cpu" if small else "cuda")
        self.uncaptured: list[str] = []

    def inputs(self, name: str, side: int, batch: int) -> tuple[Any, torch.Tensor, torch.Tensor]:
        arguments = {}
        if self.small:
            side, batch = 32, 4
            arguments = {"depths": 1} if name in visionmlp.list_models() else {}
        network = visionmlp.create_model(name, img_size=side, num_classes=CLASSES, **arguments).to(self.device).train()
        images = torch.randn(batch, 3, side, side, device=self.device).contiguous(memory_format=torch.channels_last)
        return network, images, torch.rand(batch, CLASSES, device=self.device).softmax(dim=1)

    def plain(self, model: tuple[str, int, int], optimizer_name: str, accelerated: bool = False) -> float:
        """The usual loop, with timm's optimiser."""
        network, images, targets = self.inputs(*model)
        if accelerated:
            visionmlp.accelerate(network)
        options = {"fused": True} if optimizer_name == "adamw" else {}
        optimizer = create_optimizer_v2(network, optimizer_name, RATE, 0.05, **options)

        def step() -> None:
            with torch.autocast(self.device.type, torch.bfloat16, enabled=not self.small):
                loss = functional.cross_entropy(network(images).float(), targets)
            loss.backward()
            optimizer.step()
            optimizer.zero_grad()

        return self.milliseconds(step)

    def as_in_0_2(self, model: tuple[str, int, int]) -> float:
        """That release took timm's Muon on a GPU, and every form of `accelerate`."""
        with patch("visionmlp.speed.accelerating._WAITING_DEVICES", ()):
            return self.plain(model, MUON, accelerated=True)

    def ours(self, model: tuple[str, int, int], optimizer_name: str, compile: bool) -> float:
        """The step of `train`."""
        network, images, targets = self.inputs(*model)
        recipe = Recipe(optimizer=optimizer_name, compile=compile)
        card: Any = None  # Only validation reads it.
        objective = Supervised(network, card, task_for(list(map(str, range(CLASSES)))), recipe)
        state, steps, length = TrainState(objective, recipe, Distributed(self.device)), count(), len(images)

        def step() -> None:
            number = next(steps)
            batch = MicroBatch(Draws(0, number, range(length)), np.arange(length), slice(0, length), length, True)
            state.step([(batch, images, targets)], number, RATE)

        milliseconds = self.milliseconds(step)
        if compile and not state.graphs:
            self.uncaptured.append(f"{model[0]} with {optimizer_name}")
        return milliseconds

    def milliseconds(self, step: Step) -> float:
        """The median over rounds of steps, each round from an idle device to an idle device."""
        rounds, length = (1, 1) if self.small else (5, 10)
        seconds = []
        for steps in [WARM_UP, *[length] * rounds]:
            began = time.perf_counter()
            for _ in range(steps):
                step()
            torch.get_device_module(self.device).synchronize()
            seconds.append((time.perf_counter() - began) / steps)
        return 1000 * statistics.median(seconds[1:])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--small", action="store_true", help="shallow models and tiny batches on the CPU")
    bench = Bench(parser.parse_args().small)
    place = "the CPU, cut down" if bench.small else torch.cuda.get_device_name()
    print(f"On {place}, with PyTorch {torch.__version__}.\n")
    print("| Step | ms | Baseline | ms | Times as fast |\n|---|--:|---|--:|--:|")

    def row(title: str, ours: float, baseline: str, theirs: float) -> None:
        print(f"| {title} | {ours:.1f} | {baseline} | {theirs:.1f} | {theirs / ours:.2f} |", flush=True)

    mi = ("caterpillar_mi", 32, 512)
    earlier = "The same in 0.2", bench.as_in_0_2(mi)
    row("Caterpillar-Mi, 32 px, batch 512, Muon", bench.ours(mi, MUON, compile=False), *earlier)
    row("With `--compile`", bench.ours(mi, MUON, compile=True), *earlier)
    formulas = "The plain formulas", bench.plain(mi, "adamw")
    row("With AdamW and `--compile`", bench.ours(mi, "adamw", compile=True), *formulas)
    medmlp = bench.ours(("medmlp_b0", 224, 128), "adamw", compile=True)
    mobilenet = "timm's MobileNetV2", bench.plain(("mobilenetv2_100", 224, 128), "adamw")
    row("MedMLP-B0, 224 px, batch 128, AdamW, `--compile`", medmlp, *mobilenet)
    if bench.uncaptured:
        raise SystemExit(f"These steps were timed without a graph: {', '.join(bench.uncaptured)}.")


if __name__ == "__main__":
    main()
