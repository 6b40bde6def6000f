"""The main figures as plain lines for standard output."""

from collections.abc import Iterator, Mapping

from visionmlp.artifacts.scores import Score, Scores
from visionmlp.core.errors import counted
from visionmlp.core.naming import option
from visionmlp.evaluation.report.wording import KINDS, METRICS, cautions, main_metrics, score_text, size_text


def summarize(results: Scores) -> str:
    return "\n".join(_lines(results))


def _lines(results: Scores) -> Iterator[str]:
    names = main_metrics(results)

    def figures(metrics: Mapping[str, Score], signed: bool = False) -> Iterator[str]:
        for name in names:
            if name in metrics:
                yield f"  {METRICS[name].title:<18} {score_text(name, metrics[name], signed)}"

    for one in results.sets:
        yield f"{one.model} on {one.set} ({KINDS[one.kind].lower()}; {one.split}; {size_text(one)})"
        yield from figures(one.metrics)
        for site in one.sites:
            leading = f"{METRICS[names[0]].title} {score_text(names[0], site.metrics[names[0]])}"
            yield f"  Site {site.site or 'not given'}, {size_text(site)}: {leading}"
        yield from (f"  Caution: {caution}" for caution in cautions(one))
        yield ""
    for mean in results.means:
        yield f"{mean.model}, mean over {counted(len(mean.sets), 'set')} ({KINDS[mean.kind].lower()})"
        yield from figures(mean.metrics)
        yield ""
    for pair in results.comparisons:
        yield f"{pair.model} minus {pair.against} on {pair.set} ({counted(pair.count, 'image')}, paired)"
        yield from figures(pair.metrics, signed=True)
        yield ""
    if results.positive_class is not None:
        yield f"Positive class: {results.positive_class} (choose another with {option('positive_class')})."
    for model in results.models:
        yield f"{model.name} predicts {model.prediction_rule}."
    if results.intervals.resamples:
        yield f"In brackets: {results.intervals.confidence:.0%} intervals."
