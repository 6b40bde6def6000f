"""How reading a folder of images scales, and how fast a 1-gigapixel PNG is refused. Prints Markdown.

    python benchmarks/data_scaling.py [--counts 10000 100000]

Each start is a process of its own, and each first start has an empty audit cache. Needs Linux, for the cap on memory.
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
from typing import NamedTuple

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


class Start(NamedTuple):
    seconds: float  # to list, audit and split
    one_pass: float  # seconds for a pass over the training split
    megabytes: float  # resident, at the peak
    outcome: int  # a checksum of the split, the preprocessing and the training pixels


def measure(root: Path, cache_gb: float, audit_cache: str) -> Start:
    os.environ.update(VISIONMLP_AUDIT_CACHE=audit_cache, VISIONMLP_AUDIT_CACHE_GB="100")
    began = time.perf_counter()
    options = DataOptions(cache_gb=cache_gb)
    data = prepare_training(find_source(root, options), SplitOptions(), PreprocessingRequest(SIDE), Recipe())
    prepared = time.perf_counter()
    order, outcome = np.random.default_rng(0).permutation(len(data.train)).tolist(), 0
    for batch in data.train.batches(order[start : start + BATCH] for start in range(0, len(order), BATCH)):
        outcome = zlib.crc32(batch, outcome)
    one_pass = time.perf_counter() - prepared
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e6
    outcome = zlib.crc32(repr((data.record.rows, data.preprocessing)).encode(), outcome)
    return Start(prepared - began, one_pass, peak, outcome)


def two_starts(fresh: ProcessPoolExecutor, root: Path, cache_gb: float) -> str:
    """The table's cells."""
    with tempfile.TemporaryDirectory() as audit_cache:
        first, second = (fresh.submit(measure, root, cache_gb, audit_cache).result() for _ in range(2))
        on_disk = sum(path.stat().st_size for path in Path(audit_cache).iterdir()) / 1e6
    if second.outcome != first.outcome:
        sys.exit("The second start gave another split, preprocessing or pixels than the first.")
    starts = f"{first.seconds:.1f} | {second.seconds:.2f} | {second.seconds / first.seconds:.3f}"
    return f"{starts} | {on_disk:.0f} | {first.one_pass:.2f} | {first.megabytes:.0f}"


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
        env=os.environ | {"VISIONMLP_AUDIT_CACHE_GB": "0"},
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
    print("| Files | Held | First start, s | Second, s | Ratio | Cache on disk, MB | One pass, s | Peak memory, MB |")
    print("|--:|---|--:|--:|--:|--:|--:|--:|")
    spawn = multiprocessing.get_context("spawn")
    with tempfile.TemporaryDirectory() as folder, ProcessPoolExecutor(1, spawn, max_tasks_per_child=1) as fresh:
        for before, count in zip([0, *counts], counts, strict=False):
            add_images(Path(folder, "many"), before, count)
            for name, cache_gb in (("In memory", 100), ("Streamed", 0)):
                print(f"| {count:,} | {name} | {two_starts(fresh, Path(folder, 'many'), cache_gb)} |", flush=True)
        seconds = seconds_to_refuse(Path(folder, "huge"))
    print(f"\n`check` refused a {HUGE_SIDE:,}×{HUGE_SIDE:,} PNG in {seconds:.1f} s under a cap of 4 GB.")


if __name__ == "__main__":
    main()
