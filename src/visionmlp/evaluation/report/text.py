"""The main figures as plain lines for standard output."""

from collections.abc import Iterator, Mapping
from typing import Any

from visionmlp.core.errors import counted
from visionmlp.evaluation.report.wording import KINDS, METRICS, cautions, figure_text, main_metrics, size_text


def summarize(results: Mapping[str, Any]) -> str:
    return "\n".join(_lines(results))


def _lines(results: Mapping[str, Any]) -> Iterator[str]:
    names = main_metrics(results)

    def figures(group: Mapping[str, Any], shown: list[str] = names, signed: bool = False) -> Iterator[str]:
        for name in shown:
            if name in group["metrics"]:
                yield f"  {METRICS[name].title:<18} {figure_text(name, group['metrics'][name], signed)}"

    for one in results["sets"]:
        yield f"{one['model']} on {one['set']} ({KINDS[one['kind']].lower()}; {one['split']}; {size_text(one)})"
        yield from figures(one)
        for site in one["sites"]:
            leading = ", ".join(
                f"{METRICS[name].title} {figure_text(name, site['metrics'][name])}" for name in names[:1]
            )
            yield f"  Site {site['site'] or 'not given'}, {size_text(site)}: {leading}"
        yield from (f"  Caution: {caution}" for caution in cautions(one))
        yield ""
    for mean in results["means"]:
        yield f"{mean['model']}, mean over {counted(len(mean['sets']), 'set')} ({KINDS[mean['kind']].lower()})"
        yield from figures(mean)
        yield ""
    for pair in results["comparisons"]:
        yield f"{pair['model']} minus {pair['against']} on {pair['set']} ({counted(pair['count'], 'image')}, paired)"
        yield from figures(pair, signed=True)
        yield ""
    if results["positive_class"] is not None:
        yield f"Positive class: {results['positive_class']} (choose another with --positive-class)."
    for model in results["models"]:
        yield f"{model['name']} predicts {model['prediction_rule']}."
    if results["intervals"]["resamples"]:
        yield f"In brackets: {results['intervals']['confidence']:.0%} intervals."
