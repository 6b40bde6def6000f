"""What a study will cost, before anything is trained."""

import json
import math
import time
from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any, NamedTuple

import torch

from visionmlp.artifacts.model_folder import ModelFolder
from visionmlp.config.recipe import Recipe
from visionmlp.core.distributed import Distributed
from visionmlp.core.errors import UserError, counted
from visionmlp.core.terminal import clock, text_table
from visionmlp.data import PreprocessingRequest
from visionmlp.data.choosing_preprocessing import choose_preprocessing
from visionmlp.models import create_model, size_range, spec_of
from visionmlp.models.cost import Cost, count_cost
from visionmlp.speed import accelerate
from visionmlp.studies.data_statistics import DataStatistics
from visionmlp.studies.runs import Run
from visionmlp.studies.tables import amount
from visionmlp.training.finetuning import (
    PASSES_A_STEP,
    faster_attention,
    passes_until,
    share_not_frozen,
    with_precision,
)
from visionmlp.training.schedule import epochs_of
from visionmlp.training.setup import starting_point
from visionmlp.training.state import autocast, fitting_micro_batch, set_what_learns

# Of a timed step: enough to fill the device, and little enough to take a second or so.
_PROBE_MULTIPLY_ADDS = {"cpu": 4e9, "mps": 1e11, "cuda": 1e12}


class Network(NamedTuple):
    name: str
    arguments: dict[str, Any]
    size: tuple[int, int]

    def cost(self) -> Cost:
        return _cost(self.name, json.dumps(self.arguments), self.size)

    def share_not_frozen(self, recipe: Recipe) -> float:
        if not recipe.freeze_below:
            return 1.0
        with torch.device("meta"):
            return share_not_frozen(create_model(self.name, **self.arguments), recipe)


@cache
def _cost(name: str, arguments: str, size: tuple[int, int]) -> Cost:
    return count_cost(name, size, **json.loads(arguments))


def network_of(run: Run, statistics: Mapping[str, DataStatistics]) -> Network:
    """The network that `train` will build, as far as a sample of the data tells."""
    first = run.ancestry[0].recipe
    name, start, base = starting_point(first)
    arguments = spec_of(start.model).arguments if isinstance(start, ModelFolder) else first.model_args
    for step in run.ancestry:
        request = PreprocessingRequest.of(step.recipe, size_range(name), base)
        base = choose_preprocessing(request, statistics[step.data].shapes)
    assert base is not None
    shape = {"img_size": base.size, "in_chans": base.channels, "num_classes": statistics[run.data].classes}
    return Network(name, arguments | shape, base.size)


def describe_cost(runs: Sequence[Run], statistics: Mapping[str, DataStatistics], distributed: Distributed) -> str:
    by_data: dict[str, dict[str, list[Run]]] = {}  # and by arm
    for run in runs:
        if not run.members:  # An ensemble trains nothing.
            by_data.setdefault(run.data, {}).setdefault(run.arm, []).append(run)
    rows, problems, total = [], [], 0.0
    for data, by_arm in by_data.items():
        arms = []
        for run, *_ in by_arm.values():
            try:
                network = network_of(run, statistics)
                arms.append((run, network, network.cost()))
            except Exception as error:  # It must not stop the other arms. Its own runs will tell if it is fatal.
                problems.append(f"Left out of the estimate, and likely to fail: {run.arm} on {data}. {error}")
        speed = distributed.count * _speed(arms, distributed.device) if arms else 0
        for run, network, cost in arms:
            count, images = len(by_arm[run.arm]), max(round(statistics[data].images * run.splitting.train_share), 2)
            epochs = epochs_of(run.recipe, images)
            passes = passes_until(run.recipe, 1, network.share_not_frozen(run.recipe))
            if run.recipe.is_probe:
                epochs, passes = 1, 1 + run.recipe.test_flips
            seconds, length = count * epochs * images * passes * cost.multiply_adds / speed, str(epochs)
            if run.recipe.time:
                seconds, length = count * run.recipe.time, "–"
            total += seconds
            sizes = ["×".join(map(str, cost.size)), amount(cost.parameters), amount(cost.multiply_adds)]
            work = [f"{images:,}", length, str(count), clock(seconds) if seconds else "?"]
            rows.append([data, run.arm, network.name, *sizes, *work])
    header = ["Data", "Arm", "Model", "Input", "Parameters", "Multiply-adds", "Images", "Epochs", "Runs", "Time"]
    summary = (
        f"{counted(len(runs), 'run')}: roughly {clock(total)} of training on {distributed.device}, "
        "from a few timed steps. Reading, augmenting and scoring images come on top."
    )
    return "\n".join([text_table(header, rows, text_columns=3), "", *problems, summary])


def _speed(arms: Sequence[tuple[Run, Network, Cost]], device: torch.device) -> float:
    """Multiply-adds a second, for the arm of middling cost. Timing every arm of a long table would take minutes."""
    run, network, _ = sorted(arms, key=lambda arm: arm[2].multiply_adds)[len(arms) // 2]
    try:
        with torch.random.fork_rng([]):
            return _timed_speed(network, run.recipe, device)
    except (RuntimeError, UserError):  # such as a lack of memory, which the run itself explains
        return math.inf  # The time is then unknown, and adds nothing to the total.


def _timed_speed(network: Network, recipe: Recipe, device: torch.device) -> float:
    # The optimiser's step is left out: beside a small batch it would count for too much.
    model = accelerate(create_model(network.name, **network.arguments)).to(device)
    set_what_learns(model, recipe)
    recipe = with_precision(recipe, model, device)
    shape, each = (network.arguments["in_chans"], *network.size), max(network.cost().multiply_adds, 1)
    most = min(recipe.batch_size, recipe.micro_batch_size or fitting_micro_batch(model, recipe, device, shape))
    images = torch.randn(max(min(most, int(_PROBE_MULTIPLY_ADDS[device.type] / each)), 2), *shape, device=device)
    seconds = []
    for _ in range(3):
        began = time.perf_counter()
        with autocast(recipe, device), faster_attention(model, recipe, device):
            loss = model(images).float().square().mean()
        loss.backward()
        loss.item()  # waits for the device
        seconds.append(time.perf_counter() - began)
    return PASSES_A_STEP * each * len(images) / min(seconds)
