"""Measuring time and memory. All rows are timed in turns, so that a change in the machine's speed meets them alike."""

import math
import os
import time
import warnings
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from itertools import accumulate, product
from typing import Any

import torch
from timm.models import get_model_input_config
from torch.nn import functional
from torch.profiler import ProfilerActivity, profile

from visionmlp.benchmark.forms import Call, Forms, Work, has_plain_form
from visionmlp.benchmark.results import Machine, Measurement, Results
from visionmlp.config.commands import ONNX_FORMS, BenchOptions
from visionmlp.core.distributed import pick_device
from visionmlp.core.errors import UserError, first_line
from visionmlp.core.naming import option
from visionmlp.core.terminal import log, progress
from visionmlp.inference.onnx_backend import import_openvino, require_onnx
from visionmlp.models import check_model_name, create_model
from visionmlp.models.cost import cost_of

TURN_SECONDS = 0.25
MATRIX_SIDES = {"cpu": 1024, "mps": 2048, "cuda": 8192}
_NAP_SECONDS = 0.01
_PASSES_A_STEP = 3  # Each product of the forward pass has two in the backward pass.


def measure(names: Sequence[str], options: BenchOptions) -> Results:
    for name in names:
        check_model_name(name)
    if options.uses_onnx:
        require_onnx("onnx", "onnxruntime", "onnxscript")
    openvino = import_openvino() if "openvino" in options.forms else None
    device = pick_device("cpu" if options.uses_onnx else options.device)
    with _equal_conditions(options.threads):
        rows, calls = [], []
        for name in dict.fromkeys(names):
            for row, work in _prepare(name, options, device):
                rows.append(row)
                calls.append(work.call)
        if not rows:
            raise UserError(
                f"Only Caterpillar without ablations has a plain form. Add eager or fused to {option('forms')}."
            )
        dtype = torch.bfloat16 if options.precision == "bf16" else torch.float
        products, multiply_adds = matrix_products(device, dtype)
        with _explaining("The models together"):
            timed = time_in_turns(calls + products, options.rounds, device)
        machine = Machine.describe(device, options.uses_onnx)
    if openvino:
        machine.versions["openvino"] = openvino.__version__
    seconds, matrix_seconds = timed[: len(rows)], timed[len(rows) :]
    rate = multiply_adds / min(map(min, matrix_seconds))
    passes = _PASSES_A_STEP if options.train else 1
    for row, own_seconds in zip(rows, seconds, strict=True):
        row.seconds = own_seconds
        if row.form != "int8":  # which the rate of floats does not bound
            row.floor_seconds = row.multiply_adds * row.batch_size * passes / rate
    return Results(settings=options, machine=machine, multiply_adds_per_second=rate, rows=rows)


def _prepare(name: str, options: BenchOptions, device: torch.device) -> Iterator[tuple[Measurement, Work]]:
    arguments: dict[str, Any] = {"in_chans": options.channels, "num_classes": options.classes, **options.model_args}
    model = create_model(name, img_size=options.img_size, **arguments).eval()
    own_size = options.img_size or tuple(get_model_input_config(model)["input_size"][1:])
    asked = list(dict.fromkeys(options.forms))
    chosen = [form for form in asked if not form.startswith("plain") or has_plain_form(model)]
    if chosen and chosen != asked:
        log.warning(f"{name} is measured without the plain form, which only Caterpillar without ablations has.")
    for height, width in dict.fromkeys(options.run_at or [own_size]):
        shape, subject = (options.channels, height, width), f"{name} at {height}×{width} px"
        with _explaining(subject):
            cost = cost_of(model, torch.zeros(1, *shape))
        forms = Forms(model, shape, options)
        for batch_size, form in product(dict.fromkeys(options.batch_size), chosen):
            log.info(f"Preparing {subject}, {form}, batch {batch_size}")
            row = Measurement(model=name, form=form, batch_size=batch_size, **cost._asdict())
            with _explaining(f"{subject}, {form}, batch {batch_size}"):
                work = forms.work(form, torch.randn(batch_size, *shape).to(device))
                work.call()  # which compiles, fills caches and makes the optimiser's state
                if form not in ONNX_FORMS:
                    row.peak_bytes, _ = allocated_by(work.call, device)
                if work.forward:
                    _, row.activation_bytes = allocated_by(work.forward, device)
            yield row, work


@contextmanager
def _explaining(subject: str) -> Iterator[None]:
    """Sizes that a model cannot take, and lack of memory, show only when it runs."""
    try:
        yield
    except (AssertionError, MemoryError, RuntimeError, ValueError) as error:
        raise UserError(f"{subject} cannot be measured: {first_line(error)}.") from error


@contextmanager
def _equal_conditions(threads: int | None) -> Iterator[None]:
    with ExitStack() as afterwards, torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(0)
        if threads:
            afterwards.callback(torch.set_num_threads, torch.get_num_threads())
            torch.set_num_threads(threads)
        # By default a GPU rounds float32 convolutions to TF32, but not matrix products, which would favour some rows.
        afterwards.callback(setattr, torch.backends.cudnn, "allow_tf32", torch.backends.cudnn.allow_tf32)
        torch.backends.cudnn.allow_tf32 = False
        yield


def seconds_a_call(call: Call, repeats: int, device: torch.device) -> float:
    _wait_for(device)
    began = time.perf_counter()
    for _ in range(repeats):
        call()
    _wait_for(device)
    return (time.perf_counter() - began) / repeats


def time_in_turns(calls: Sequence[Call], rounds: int, device: torch.device) -> list[list[float]]:
    """For each call, its seconds in each round. Every call must have run once already."""
    repeats = [math.ceil(TURN_SECONDS / seconds_a_call(call, 1, device)) for call in calls]
    seconds: list[list[float]] = [[] for _ in calls]
    with progress("Timing", rounds * len(calls)) as report:
        for turn in range(rounds * len(calls)):
            # Each round starts one call later, so that none is always first.
            index = (turn + turn // len(calls)) % len(calls)
            _let_threads_rest()
            if repeats[index] > 1:
                calls[index]()  # The last turn has filled the caches.
            seconds[index].append(seconds_a_call(calls[index], repeats[index], device))
            report(turn + 1)
    return seconds


def _let_threads_rest() -> None:
    """A runtime's threads spin for a while after its last call, and would take a core from the next runtime."""
    deadline = time.perf_counter() + TURN_SECONDS
    while time.perf_counter() < deadline:
        used = time.process_time()
        time.sleep(_NAP_SECONDS)
        if time.process_time() - used < _NAP_SECONDS / 4:
            return


def matrix_products(device: torch.device, dtype: torch.dtype) -> tuple[list[Call], int]:
    """Ways to take a product large enough to run at the machine's best rate, and its multiply-adds."""
    side = MATRIX_SIDES[device.type]
    left, right = torch.randn(2, side, side, device=device, dtype=dtype)
    calls: list[Call] = [partial(torch.matmul, left, right)]
    if device.type == "cpu":
        # That calls MKL. A convolution calls oneDNN, which has twice the rate on AMD processors with AVX-512.
        image, kernel = left[None, None].permute(0, 3, 1, 2), right[:, :, None, None]
        calls.append(partial(functional.conv2d, image, kernel))
    for call in calls:
        call()
    return calls, side**3


def _wait_for(device: torch.device) -> None:
    """A GPU's calls return before their work is done."""
    if device.type != "cpu":
        torch.accelerator.synchronize(device)


def allocated_by(call: Call, device: torch.device) -> tuple[int | None, int | None]:
    """The bytes at the peak, and those kept while the result is alive: for a loss, what its backward pass needs."""
    if device.type == "cuda":
        torch.cuda.reset_peak_memory_stats(device)
        before = torch.cuda.memory_allocated(device)
        _result = call()
        return torch.cuda.max_memory_allocated(device) - before, torch.cuda.memory_allocated(device) - before
    if device.type != "cpu":  # Its allocator keeps no peak.
        return None, None
    os.environ.setdefault("KINETO_LOG_LEVEL", "6")  # Or the profiler announces every start and stop.
    recording: Any = profile(activities=[ProfilerActivity.CPU], profile_memory=True)
    with warnings.catch_warnings(action="ignore"), recording:
        _result = call()
    events = [event for event in recording.profiler.kineto_results.events() if event.name() == "[memory]"]
    events.sort(key=lambda event: event.start_ns())
    in_use = list(accumulate((event.nbytes() for event in events), initial=0))
    return max(in_use), in_use[-1]
