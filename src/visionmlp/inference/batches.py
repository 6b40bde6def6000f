"""One pass over a set of images, shared among the processes."""

from collections.abc import Callable, Generator, Sequence
from contextlib import closing, nullcontext
from typing import TypeVar

import numpy as np

from visionmlp.core.processes import Processes
from visionmlp.core.terminal import progress
from visionmlp.data.image_set import ImageSet, in_batches

Result = TypeVar("Result")


def map_batches(
    function: Callable[[np.ndarray], Result],
    images: ImageSet,
    processes: Processes,
    batch_size: int,
    title: str | None = None,
    load: Callable[[list[Sequence[int]]], Generator[np.ndarray]] | None = None,
) -> list[Result]:
    """What `function` gives for each batch of pixels, in order. `load` stands in for `images.batches`.

    The processes take whole batches in turn, so their number changes no result.
    """
    batches = in_batches(range(len(images)), batch_size)
    own_batches = batches[processes.rank :: processes.count]

    def compute() -> list[Result]:
        results = []
        with (
            closing(load(own_batches)) if load else nullcontext(images.batches(own_batches)) as loaded,
            progress(title, len(own_batches)) if title else nullcontext() as report,
        ):
            for pixels in loaded:
                results.append(function(pixels))
                if report:
                    report(len(results))
        return results

    by_process = processes.gather(processes.on_each(compute))
    return [by_process[index % processes.count][index // processes.count] for index in range(len(batches))]
