"""What the compiled core gains on this CPU. Prints Markdown. Keep the machine idle."""

import argparse
import copy
from collections.abc import Sequence
from typing import Any

import torch
from small_cnn import small_cnn
from torch import Tensor, nn
from torch.nn import functional

import visionmlp
from visionmlp.benchmark.forms import Call
from visionmlp.benchmark.results import Measurement, Results, as_markdown, markdown_table, with_range
from visionmlp.benchmark.timing import measure, time_in_turns
from visionmlp.config.commands import BenchOptions
from visionmlp.training.optimizers import create_optimizer

CPU = torch.device("cpu")
CLASSES = 10
# The model, the side of its images, and the batch.
NANO_STEPS = [("caterpillar_nano", 32, 128), ("caterpillar_nano_v2", 32, 128), ("medmlp_nano", 72, 32)]

Line = dict[str, str]


def forward_and_backward(model: nn.Module, images: Tensor) -> Call:
    labels = torch.randint(CLASSES, (len(images),))

    def call() -> None:
        model.zero_grad()
        functional.cross_entropy(model(images), labels).backward()

    return call


def muon_step(model: nn.Module) -> Call:
    model = copy.deepcopy(model)
    optimizer = create_optimizer(model, "muon", 1e-6, 0.05, CPU)
    gradients = [torch.randn_like(weight) for weight in model.parameters()]

    def call() -> None:
        for weight, gradient in zip(model.parameters(), gradients, strict=True):
            weight.grad = gradient
        optimizer.step()

    return call


def timed(calls: Sequence[Call], rounds: int) -> list[list[float]]:
    """For each call, its milliseconds in each round."""
    for call in calls:
        call()
    return [[1e3 * value for value in seconds] for seconds in time_in_turns(calls, rounds, CPU)]


def nano_line(name: str, side: int, batch: int, rounds: int) -> Line:
    plain = visionmlp.create_model(name, img_size=side, num_classes=CLASSES)
    accelerated = visionmlp.accelerate(copy.deepcopy(plain))
    # `train` hands its batches over with the channels last.
    images = torch.randn(batch, 3, side, side).to(memory_format=torch.channels_last)
    steps = [forward_and_backward(model, images) for model in (plain, accelerated, small_cnn(CLASSES))]
    plain_ms, accelerated_ms, cnn_ms, muon_ms = timed([*steps, muon_step(plain)], rounds)
    return {
        "Forward and backward": f"{name}, {side} px, batch {batch}",
        "Plain modules, ms": with_range(plain_ms),
        "Accelerated, ms": with_range(accelerated_ms),
        "Speed-up": with_range([slow / fast for slow, fast in zip(plain_ms, accelerated_ms, strict=True)]),
        "Small CNN, ms": with_range(cnn_ms),
        "Muon's step, ms": with_range(muon_ms),
    }


def speed_up(what: str, row: Measurement, baseline: Measurement) -> Line:
    """The last column is the speed-up of a form that spent no time outside its matrix products."""
    limit = f"{baseline.median_seconds / row.floor_seconds:.2f}" if row.floor_seconds else ""
    return {"Speed-up": what, "Measured (range)": with_range(row.speed_ups_over(baseline)), "At the floor": limit}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--threads", type=int, default=torch.get_num_threads())
    arguments = parser.parse_args()
    torch.set_num_threads(arguments.threads)
    torch.manual_seed(0)

    def run(*names: str, **settings: Any) -> Results:
        return measure(names, BenchOptions.parse({"device": "cpu", "rounds": arguments.rounds} | settings))

    print(markdown_table([nano_line(*step, arguments.rounds) for step in NANO_STEPS], 1), flush=True)
    training = run("caterpillar_mi", forms="plain,eager", train=True, img_size=28, batch_size=64, classes=CLASSES)
    fusing = run("caterpillar_mi", forms="plain,fused", batch_size="1,16")
    lines = [
        speed_up("Caterpillar-Mi's training step over the paper's form", training.rows[1], training.rows[0]),
        speed_up("Caterpillar-Mi, fused, over the paper's form, one image", fusing.rows[1], fusing.rows[0]),
        speed_up("The same, batch 16", fusing.rows[3], fusing.rows[2]),
    ]
    print(f"\n{markdown_table(lines, 1)}")
    print(f"\n{as_markdown(training)}")


if __name__ == "__main__":
    main()
