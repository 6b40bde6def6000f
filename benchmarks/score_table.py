"""Score trained models on their source's test split. Prints Markdown, with a row for each model."""

import argparse
from pathlib import Path

import visionmlp
from visionmlp.benchmark.results import markdown_table
from visionmlp.tasks import METRICS


def row_of(model: Path, data: str, metrics: list[str], with_intervals: bool) -> dict[str, str]:
    scored = visionmlp.evaluate(model, data, **({} if with_intervals else {"resamples": 0})).scores.sets[0]
    card = visionmlp.load(model).card
    row = {
        "Run": model.stem,
        "Model": card.architecture,
        "Parameters": f"{card.parameters:,}",
        "Test images": f"{scored.count:,}",
    }
    for name in metrics:
        score, metric = scored.metrics[name], METRICS[name]
        scale, form, title = (100, ".2f", f"{metric.title}, %") if metric.is_percentage else (1, ".3f", metric.title)
        row[title] = f"{scale * score.value:{form}}"
        if score.low is not None:
            row[title] += f" ({scale * score.low:{form}} to {scale * score.high:{form}})"
    return row


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", type=Path, nargs="+")
    parser.add_argument("--data", nargs="+", required=True, help="one source for all models, or one for each")
    parser.add_argument("--metrics", nargs="+", default=["accuracy"], choices=METRICS)
    parser.add_argument("--intervals", action="store_true")
    arguments = parser.parse_args()
    sources = arguments.data * len(arguments.models) if len(arguments.data) == 1 else arguments.data
    pairs = zip(arguments.models, sources, strict=True)
    rows = [row_of(model, source, arguments.metrics, arguments.intervals) for model, source in pairs]
    print(markdown_table(rows, 2))


if __name__ == "__main__":
    main()
