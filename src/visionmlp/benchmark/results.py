"""The results of `bench`: the content of its JSON file, and Markdown that also reads well in a terminal."""

import platform
from collections.abc import Sequence
from pathlib import Path
from statistics import median
from typing import Self

import torch
from pydantic import BaseModel, computed_field

from visionmlp.artifacts.migrations import NEWEST
from visionmlp.config.commands import BenchOptions, Form
from visionmlp.core.terminal import text_table
from visionmlp.version import __version__


class Measurement(BaseModel):
    model: str
    form: Form
    size: tuple[int, int]
    batch_size: int
    parameters: int
    multiply_adds: int  # of one image's forward pass
    peak_bytes: int | None = None
    activation_bytes: int | None = None
    floor_seconds: float | None = None
    seconds: list[float] = []  # of one call, in each round

    @computed_field  # type: ignore[prop-decorator]
    @property
    def median_seconds(self) -> float:
        return median(self.seconds)

    @computed_field  # type: ignore[prop-decorator]
    @property
    def images_per_second(self) -> float:
        return self.batch_size / self.median_seconds

    def speed_ups_over(self, other: "Measurement") -> list[float]:
        """One for each round, since times of the same round share the machine's state."""
        return [theirs / ours for ours, theirs in zip(self.seconds, other.seconds, strict=True)]


class Machine(BaseModel):
    device: str
    name: str
    threads: int
    versions: dict[str, str]

    @classmethod
    def describe(cls, device: torch.device, with_onnx: bool) -> Self:
        versions = {"visionmlp": __version__, "torch": str(torch.__version__)}
        if with_onnx:
            import onnxruntime

            versions["onnxruntime"] = onnxruntime.__version__
        name = torch.cuda.get_device_name(device) if device.type == "cuda" else _processor()
        return cls(device=device.type, name=name, threads=torch.get_num_threads(), versions=versions)


class Results(BaseModel):
    format_version: int = NEWEST["bench"]
    settings: BenchOptions
    machine: Machine
    multiply_adds_per_second: float  # of a large matrix product, in its best round
    rows: list[Measurement]


def _processor() -> str:
    info = Path("/proc/cpuinfo")
    if info.is_file():
        for line in info.read_text().splitlines():
            if line.startswith("model name"):
                return line.partition(":")[2].strip()
    return platform.processor() or platform.machine()


_UNKNOWN = "-"


def as_markdown(results: Results) -> str:
    firsts: dict[object, Measurement] = {}
    lines = []
    for row in results.rows:
        first = firsts.setdefault((row.model, row.size, row.batch_size), row)
        cells = {
            "Model": row.model,
            "Form": row.form,
            "Input": _input_of(row, results),
            "M params": f"{row.parameters / 1e6:.2f}",
            "G mul-adds": f"{row.multiply_adds / 1e9:.3f}",
            "ms (range)": with_range([1e3 * seconds for seconds in row.seconds]),
            "Floor ms": _rounded(row.floor_seconds, 1e3),
            "Images/s": _rounded(row.images_per_second),
            "Speed-up": _UNKNOWN if row is first else f"{median(row.speed_ups_over(first)):.2f}",
            "Peak MB": _rounded(row.peak_bytes, 1e-6),
        }
        if results.settings.train:
            cells["Activations MB"] = _rounded(row.activation_bytes, 1e-6)
        lines.append(cells)
    tables = [markdown_table(lines, text_columns=3)]
    if len({row.model for row in results.rows}) > 1 and len({row.form for row in results.rows}) > 1:
        tables.append(markdown_table(_side_by_side(results), text_columns=2))
    machine, settings = results.machine, results.settings
    work = "Training step" if settings.train else "Inference"
    versions = ", ".join(f"{package} {version}" for package, version in machine.versions.items())
    caption = (
        f"{work} in {settings.precision} on {machine.name} "
        f"({machine.device}, threads: {machine.threads}, rounds: {settings.rounds}); {versions}. "
        f"Matrix rate: {results.multiply_adds_per_second / 1e9:.0f} G multiply-adds a second."
    )
    return "\n\n".join([*tables, caption])


def _side_by_side(results: Results) -> list[dict[str, str]]:
    """A line for each model and input. The speed-up sets its fastest form against that of the first model."""
    groups: dict[object, list[Measurement]] = {}
    for row in results.rows:
        groups.setdefault((row.model, row.size, row.batch_size), []).append(row)
    columns = dict.fromkeys((f"{row.form}, ms" for row in results.rows), _UNKNOWN)
    firsts: dict[object, Measurement] = {}
    lines = []
    for rows in groups.values():
        # int8 gives other answers, so it counts only where a model has no other form.
        best = min(rows, key=lambda row: (row.form == "int8", row.median_seconds))
        first = firsts.setdefault((best.size if results.settings.run_at else None, best.batch_size), best)
        cells = {"Model": best.model, "Input": _input_of(best, results), **columns}
        for row in rows:
            cells[f"{row.form}, ms"] = _rounded(row.median_seconds, 1e3)
        cells["Best over first"] = _UNKNOWN if best is first else f"{median(best.speed_ups_over(first)):.2f}"
        lines.append(cells)
    return lines


def _input_of(row: Measurement, results: Results) -> str:
    return "x".join(map(str, (row.batch_size, results.settings.channels, *row.size)))


def with_range(values: Sequence[float]) -> str:
    """The median, then the least and the greatest."""
    return f"{_rounded(median(values))} ({_rounded(min(values))}-{_rounded(max(values))})"


def markdown_table(lines: Sequence[dict[str, str]], text_columns: int) -> str:
    return text_table(list(lines[0]), [list(line.values()) for line in lines], text_columns)


def _rounded(value: float | None, scale: float = 1) -> str:
    if value is None:
        return _UNKNOWN
    value *= scale
    if value >= 100:
        return f"{value:.0f}"
    return f"{value:.1f}" if value >= 10 else f"{value:.2f}"
