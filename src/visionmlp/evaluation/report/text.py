"""The main figures as plain lines for standard output."""

from collections.abc import Iterator, Mapping

from visionmlp.artifacts.scores import Score, Scores
from visionmlp.core.errors import counted
from visionmlp.core.naming import option
from visionmlp.evaluation.report.wording import (
    ASSUMED,
    KINDS,
    METRICS,
    cautions,
    finding,
    kind_of,
    leading_metric,
    main_metrics,
    score_text,
    size_text,
    unfamiliar_text,
)


def summarize(results: Scores) -> str:
    return "\n".join(_lines(results))


def _lines(results: Scores) -> Iterator[str]:
    names = main_metrics(results)
    networks = {model.name: model for model in results.models if model.preprocessing}

    def figures(metrics: Mapping[str, Score], signed: bool = False) -> Iterator[str]:
        for name in names:
            if name in metrics:
                yield f"  {METRICS[name].title:<18} {score_text(name, metrics[name], signed)}"

    for one in results.sets:
        yield f"{one.model} on {one.set} ({KINDS[kind_of(one, results)].lower()}; {one.split}; {size_text(one)})"
        yield from figures(one.metrics)
        lead = leading_metric(one, results)
        groups = [(f"Site {site.site or 'not given'}", site) for site in one.sites]
        for title, group in [*groups, *((f"{own.column}: {own.group or 'not given'}", own) for own in one.subgroups)]:
            yield f"  {title}, {size_text(group)}: {METRICS[lead].title} {score_text(lead, group.metrics[lead])}"
        if one.model in networks:
            yield f"  {'Unfamiliar images':<18} {unfamiliar_text(one)}"
        yield from (f"  Caution: {caution}" for caution in cautions(one))
        yield ""
    for mean in results.means:
        yield f"{mean.model}, mean over {counted(len(mean.sets), 'set')} ({KINDS[kind_of(mean, results)].lower()})"
        yield from figures(mean.metrics)
        yield ""
    for pair in results.comparisons:
        yield f"{pair.model} minus {pair.against} on {pair.set} ({counted(pair.count, 'image')}, paired)"
        yield from figures(pair.metrics, signed=True)
        yield ""
    if results.positive_class is not None:
        yield f"Positive class: {results.positive_class} (choose another with {option('positive_class')})."
    if len(finding(results)) > 1:
        yield "AUROC, sensitivity and specificity go by the sum of these classes' probabilities."
    if any(kind_of(one, results) == ASSUMED for one in results.sets):
        remedy = f"If it is external, give {option('kind', 'external')}."
        yield f"No names of sites tell another source from the model's own site. {remedy}"
    for model in networks.values():
        yield f"{model.name} predicts {model.prediction_rule}."
    if results.intervals.resamples:
        yield f"In brackets: {results.intervals.confidence:.0%} intervals."
