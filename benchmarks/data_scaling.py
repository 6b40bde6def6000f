"""How reading a folder of images scales, and how fast a 1-gigapixel PNG is refused. Prints Markdown.

    python benchmarks/data_scaling.py [--counts 10000 100000]

Each row is measured in a process of its own. Needs Linux, for the cap on memory.
"""

import argparse
import multiprocessing
import os
import resource
import struct
import subprocess
import sys
import tempfile
import time
import zlib
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
from PIL import Image

from visionmlp.config.data import DataOptions, SplitOptions
from visionmlp.config.recipe import Recipe
from visionmlp.data import PreprocessingRequest, find_source, prepare_training

SIDE = 32
CLASSES = 10
BATCH = 128
HUGE_SIDE = 32_000
MEMORY_CAP = 4 * 10**9


def add_images(root: Path, start: int, stop: int) -> None:
    random = np.random.default_rng(start)
    for number in range(start, stop):
        path = root / str(number % CLASSES) / f"{number}.jpg"
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(random.integers(0, 256, (SIDE, SIDE, 3), np.uint8)).save(path)


def measure(root: Path, cache_gb: float) -> tuple[float, float, float]:
    """Seconds to list, audit and split; seconds for one pass over the training split; peak resident megabytes."""
    began = time.perf_counter()
    options = DataOptions(cache_gb=cache_gb)
    train = prepare_training(find_source(root, options), SplitOptions(), PreprocessingRequest(SIDE), Recipe()).train
    prepared = time.perf_counter()
    order = np.random.default_rng(0).permutation(len(train)).tolist()
    for _ in train.batches(order[start : start + BATCH] for start in range(0, len(order), BATCH)):
        pass
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e6
    return prepared - began, time.perf_counter() - prepared, peak


def write_huge_png(path: Path) -> None:
    """A valid black PNG, made row by row."""

    def chunk(kind: bytes, content: bytes) -> bytes:
        return struct.pack(">I", len(content)) + kind + content + struct.pack(">I", zlib.crc32(kind + content))

    packer = zlib.compressobj(1)
    rows = b"".join(packer.compress(bytes(1 + HUGE_SIDE)) for _ in range(HUGE_SIDE)) + packer.flush()
    header = struct.pack(">IIBBBBB", HUGE_SIDE, HUGE_SIDE, 8, 0, 0, 0, 0)
    path.write_bytes(b"\x89PNG\r\n\x1a\n" + chunk(b"IHDR", header) + chunk(b"IDAT", rows) + chunk(b"IEND", b""))


def seconds_to_refuse(root: Path) -> float:
    add_images(root, 0, 5 * CLASSES)
    write_huge_png(root / "0/huge.png")
    began = time.perf_counter()
    outcome = subprocess.run(
        [sys.executable, "-m", "visionmlp", "check", "--data", "."],
        cwd=root,
        capture_output=True,
        text=True,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_AS, (MEMORY_CAP, MEMORY_CAP)),
    )
    if outcome.returncode != 2 or "huge.png: it has too many pixels" not in outcome.stdout:
        sys.exit(f"The PNG was not refused as expected:\n{outcome.stdout}{outcome.stderr}")
    return time.perf_counter() - began


def main() -> None:
    parser = argparse.ArgumentParser(description="Time and peak memory of reading image folders.")
    parser.add_argument("--counts", type=int, nargs="+", default=[10_000, 100_000])
    counts = sorted(parser.parse_args().counts)
    print(f"JPEG files of {SIDE}×{SIDE} pixels in {CLASSES} class folders, on {len(os.sched_getaffinity(0))} cores.\n")
    print("| Images | Kept | Prepare (s) | One pass (s) | Peak memory (MB) |\n|---:|---|---:|---:|---:|")
    spawn = multiprocessing.get_context("spawn")
    with tempfile.TemporaryDirectory() as folder, ProcessPoolExecutor(1, spawn, max_tasks_per_child=1) as fresh:
        for before, count in zip([0, *counts], counts, strict=False):
            add_images(Path(folder, "many"), before, count)
            for name, cache_gb in (("in memory", 100), ("streamed", 0)):
                prepare, one_pass, peak = fresh.submit(measure, Path(folder, "many"), cache_gb).result()
                print(f"| {count:,} | {name} | {prepare:.1f} | {one_pass:.2f} | {peak:.0f} |", flush=True)
        seconds = seconds_to_refuse(Path(folder, "huge"))
    print(f"\n`check` refused a {HUGE_SIDE:,}×{HUGE_SIDE:,} PNG in {seconds:.1f} s under a cap of 4 GB.")


if __name__ == "__main__":
    main()
