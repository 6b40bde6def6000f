"""Results as Markdown that also reads well in a terminal."""

from collections.abc import Sequence
from statistics import median

from visionmlp.artifacts.bench_file import Measurement, Results
from visionmlp.core.tables import text_table

_UNKNOWN = "-"


def as_markdown(results: Results) -> str:
    firsts: dict[object, Measurement] = {}
    lines = []
    for row in results.rows:
        first = firsts.setdefault((row.model, row.size, row.batch_size), row)
        cells = {
            "Model": row.model,
            "Form": row.form,
            "Input": "x".join(map(str, (row.batch_size, results.settings.channels, *row.size))),
            "M params": f"{row.parameters / 1e6:.2f}",
            "G mul-adds": f"{row.multiply_adds / 1e9:.3f}",
            "ms (range)": with_range([1e3 * seconds for seconds in row.seconds]),
            "Floor ms": _scaled(row.floor_seconds, 1e3),
            "Images/s": _rounded(row.images_per_second),
            "Speed-up": _UNKNOWN if row is first else f"{median(row.speed_ups_over(first)):.2f}",
            "Peak MB": _scaled(row.peak_bytes, 1e-6),
        }
        if results.settings.train:
            cells["Activations MB"] = _scaled(row.activation_bytes, 1e-6)
        lines.append(cells)
    return f"{markdown_table(lines, text_columns=3)}\n\n{conditions(results)}"


def conditions(results: Results) -> str:
    machine, settings = results.machine, results.settings
    versions = ", ".join(f"{package} {version}" for package, version in machine.versions.items())
    return (
        f"{'Training step' if settings.train else 'Inference'} in {settings.precision} on {machine.name} "
        f"({machine.device}, threads: {machine.threads}, rounds: {settings.rounds}); {versions}. "
        f"Matrix rate: {results.multiply_adds_per_second / 1e9:.0f} G multiply-adds a second."
    )


def with_range(values: Sequence[float]) -> str:
    """The median, then the least and the greatest."""
    return f"{_rounded(median(values))} ({_rounded(min(values))}-{_rounded(max(values))})"


def markdown_table(lines: Sequence[dict[str, str]], text_columns: int) -> str:
    return text_table(list(lines[0]), [list(line.values()) for line in lines], text_columns)


def _scaled(value: float | None, scale: float) -> str:
    return _UNKNOWN if value is None else _rounded(value * scale)


def _rounded(value: float) -> str:
    if value >= 100:
        return f"{value:.0f}"
    return f"{value:.1f}" if value >= 10 else f"{value:.2f}"
