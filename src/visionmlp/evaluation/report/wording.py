"""The scores in words: the summary for the terminal, and the page's sentences.

They state what was measured, and pass no verdict on fitness for use.
"""

from collections.abc import Iterator, Mapping, Sequence
from itertools import chain
from typing import Any

from visionmlp.artifacts.describing import input_text, section, training_text, where_stopped
from visionmlp.artifacts.model_card import CUSTOM
from visionmlp.artifacts.scores import (
    OUT_OF_FOLD,
    Comparison,
    GroupScores,
    MeanScores,
    Score,
    ScoredModel,
    Scores,
    SetScores,
)
from visionmlp.core.errors import counted
from visionmlp.core.naming import option
from visionmlp.tasks import METRICS, Calibration, Task, task_for

ASSUMED = "assumed"
KINDS = {
    "external": "External",
    ASSUMED: "Another source",
    "internal": "Internal",
    "unknown": "Origin not checked",
    "mixed": "Mixed",
}
_USUAL_UNFAMILIAR = 0.05
_FEW_IMAGES = 100
# The settings that the paragraph does not spell out, in the order in which they are listed.
_SETTINGS = {
    "seed": "Random seed",
    "schedule": "Learning rate schedule",
    "warmup_epochs": "Warm-up, epochs at most",
    "head_lr": "Learning rate of the head",
    "freeze_below": "Blocks frozen under this share of the rate",
    "frozen_fraction": "Backbone frozen, of the run",
    "weight_decay": "Weight decay",
    "label_smoothing": "Label smoothing",
    "drop_path": "Stochastic depth",
    "ema_decay": "Moving average of the weights",
    "clip_grad": "Gradient clipping",
    "train_sizes": "Training sizes, px",
    "crop_scale": "Smallest crop, of the area",
    "rand_augment": "RandAugment policy",
    "flip": "Chance of a flip",
    "translate": "Largest shift, of the side",
    "rotate": "Largest rotation, degrees",
    "zoom": "Largest zoom, less 1",
    "lighting": "Strength of lighting changes",
    "colour": "Strength of colour changes",
    "detail": "Strength of blurring and sharpening",
    "noise": "Largest noise, in deviations",
    "erasing": "Chance of erasing a box",
    "mixup": "Mixup alpha",
    "cutmix": "CutMix alpha",
}


def task_of(results: Scores) -> Task:
    """The first release's scores name one positive class alone."""
    return task_for(results.classes, results.positive_classes or results.positive_class, False, (), results.task)


def sets_of(model: str, results: Scores) -> list[SetScores]:
    return [one for one in results.sets if one.model == model]


def networks(results: Scores) -> dict[str, ScoredModel]:
    """The models that are no file of predictions, by name."""
    return {model.name: model for model in results.models if model.preprocessing}


def number(name: str, value: float, signed: bool = False) -> str:
    """A percentage without its sign, or a plain number. What is short of perfect is not rounded up to it."""
    metric, sign = METRICS[name], "+" if signed else ""
    has_ceiling = not metric.lower_is_better and name not in ("calibration_slope", "calibration_intercept")
    if metric.has_units and abs(value) >= 99.95:
        text = f"{value:{sign},.0f}"
    elif metric.has_units:
        text = f"{value:{sign}#.3g}"
    elif not signed and has_ceiling and 0.9995 <= value < 1 - 1e-9:
        text = ">99.9" if metric.is_percentage else ">0.999"
    elif metric.is_percentage:
        text = f"{100 * value:{sign}.1f}"
    else:
        text = f"{value:{sign}.3f}"
    return text.replace("-", "−")


def value_text(metric: str, score: Score, signed: bool = False) -> str:
    if score.value is None:
        return "undefined"
    text = number(metric, score.value, signed)
    if not METRICS[metric].is_percentage:
        return text
    if signed:
        return f"{text} points"
    return f"{text}%"


def interval_text(metric: str, score: Score, signed: bool = False) -> str:
    if score.too_few_cases:
        return "too few cases"
    if score.low is None or score.high is None:
        return ""
    return f"{number(metric, score.low, signed)} to {number(metric, score.high, signed)}"


def score_text(metric: str, score: Score, signed: bool = False) -> str:
    text, detail = value_text(metric, score, signed), score.undefined or interval_text(metric, score, signed)
    if score.too_few_cases:
        detail += " for an interval"
    if detail:
        text += f" ({detail})"
    return text


def size_text(group: GroupScores) -> str:
    text = counted(group.count, "image")
    if group.patients:
        text += f" of {counted(group.patients, 'patient')}"
    return text


def tested_text(group: SetScores | Comparison) -> str:
    """Its size, and which images those are if the model has seen any."""
    if group.all_seen:
        return f"{size_text(group)}, all seen"
    if isinstance(group, SetScores) and group.with_seen:
        return size_text(group).replace(" image", " unseen image", 1)
    return size_text(group)


def kind_of(group: SetScores | Comparison | MeanScores, results: Scores) -> str:
    """The key of its heading. A source that nothing tells from the model's own site is not headed as external."""
    names = group.sets if isinstance(group, MeanScores) else [group.set]
    for one in sets_of(group.model, results):
        if group.kind == "external" and one.set in names and one.kind_is_assumed:
            return ASSUMED
    return group.kind


def main_metrics(results: Scores) -> list[str]:
    """The metrics to read first. Without a threshold, top-1 accuracy is the accuracy, and is left out."""
    present = set(chain.from_iterable(one.metrics for one in results.sets))
    if all(model.calibration.threshold is None for model in results.models):
        present.discard("top1_accuracy")
    return [name for name in task_of(results).headline_metrics if name in present]


def leading_metric(group: GroupScores, results: Scores) -> str:
    """The first main metric, unless it is the AUROC of a reader's decisions, which have none."""
    names = [name for name in main_metrics(results) if name in group.metrics]
    if names[0] == "auroc" and group.metrics["log_loss"].value is None and group.metrics["auroc"].value is None:
        return names[-1]
    return names[0]


def seen_sentence(one: SetScores) -> str:
    """Which images the figures are of, if the model has seen any."""
    used = "trained or validated"
    if one.seen and one.seen.by_calibration:
        used = "trained, validated or calibrated"
    if one.seen and one.seen.as_whole:
        return "This is no test: the model was made from this set. Its README.md gives any test scores."
    if one.all_seen:
        return f"This is no test: the model was {used} on the picture or patient of every image."
    if one.with_seen:
        some = f"{one.with_seen.count - one.count:,} of {counted(one.with_seen.count, 'image')}"
        return f"The figures leave out {some}, whose picture or patient the model was {used} on."
    return ""


def with_seen_text(one: SetScores, results: Scores) -> str:
    """What stands beside the headline, or below the sentence that takes its place."""
    whole = one.with_seen or one
    figures = []
    for name in main_metrics(results)[:4]:
        figures.append(f"{METRICS[name].title} {score_text(name, whole.metrics[name])}")
    if one.all_seen:
        return f"On these seen images, which may flatter it: {', '.join(figures)}."
    return f"With the seen images, which may flatter it, for comparing with papers: {', '.join(figures)}."


def cautions(one: SetScores, results: Scores) -> Iterator[str]:
    """What a reader must know before trusting a set's figures."""
    seen = one.seen
    for model in results.models:
        if model.name == one.model and (stop := where_stopped(model)):
            yield f"Its run is not finished: training stopped {stop}."
    if seen and seen.is_partial and not one.all_seen:
        who = "The model" if one.kind == "unknown" else "A member"
        yield f"{who} came without its run folder, so it may have been trained on these images or at this site."
    if seen and seen.misses_near_copies and not one.all_seen:
        yield "The run has no thumbnails, and its source is gone, so only exact copies of its pictures were recognised."
    if one.unfamiliar and one.unfamiliar > _USUAL_UNFAMILIAR * one.count:
        yield f"{one.unfamiliar:,} of {counted(one.count, 'image')} are unlike those that the model was trained on."
    if one.split == OUT_OF_FOLD:
        yield (
            "Each image was predicted by the one fold's model that did not train on it. The temperature, any threshold "
            "and any best epoch were chosen on these predictions, so these figures are somewhat optimistic. The test "
            "split has had no part in any of that."
        )
    if one.excluded:
        yield f"{counted(len(one.excluded), 'image')} of the source could not be scored: see what was excluded."


def unfamiliar_text(one: SetScores) -> str:
    if one.unfamiliar is None:
        return "not checked"
    return f"{one.unfamiliar:,} ({one.unfamiliar / one.count:.0%})"


def summarize(results: Scores) -> str:
    """The main figures as plain lines for standard output."""
    names = main_metrics(results)
    lines = []
    for one in results.sets:
        kind, lead = KINDS[kind_of(one, results)].lower(), leading_metric(one, results)
        lines.append(f"{one.model} on {one.set} ({kind}; {one.split}; {tested_text(one)})")
        if not one.all_seen:
            lines += _figure_lines(names, one.metrics)
        if one.all_seen or one.with_seen:
            lines += [f"  {seen_sentence(one)}", f"  {with_seen_text(one, results)}"]
        if one.two_by_two and len(results.positive_classes) > 1 and not one.all_seen:
            lines.append(f"  {_positive_sentence(one, results)} {cut_off_sentence(one, results)}")
        if (patients := decided_patients(one, results)) and not one.all_seen:
            lines.append(f"  Per patient ({counted(patients.count, 'patient')}, by the model's rule for them)")
            lines += [f"  {line}" for line in _figure_lines(names, patients.metrics)]
        for site in one.sites:
            lines.append(_group_line(f"Site {site.site or 'not given'}", site, lead))
        for own in one.subgroups:
            lines.append(_group_line(f"{own.column}: {own.group or 'not given'}", own, lead))
        if one.model in networks(results):
            lines.append(f"  {'Unfamiliar images':<18} {unfamiliar_text(one)}")
        lines += [*(f"  Caution: {caution}" for caution in cautions(one, results)), ""]
    for mean in results.means:
        kind = KINDS[kind_of(mean, results)].lower()
        lines.append(f"{mean.model}, mean over {counted(len(mean.sets), 'set')} ({kind})")
        lines += [*_figure_lines(names, mean.metrics), ""]
    for pair in results.comparisons:
        lines.append(f"{pair.model} minus {pair.against} on {pair.set} ({tested_text(pair)}, paired)")
        lines += [*_figure_lines(names, pair.metrics, signed=True), ""]
    if results.positive_class is not None:
        lines.append(f"Positive class: {results.positive_class} (choose another with {option('positive_class')}).")
    if len(results.positive_classes) > 1:
        lines.append("AUROC, sensitivity and specificity go by the sum of these classes' probabilities.")
    if any(one.kind_is_assumed for one in results.sets):
        remedy = f"If it is external, give {option('kind', 'external')}."
        lines.append(f"No names of sites tell another source from the model's own site. {remedy}")
    for model in networks(results).values():
        lines.append(f"{model.name} predicts {model.prediction_rule}.")
        if model.patient_rule:
            lines.append(f"For a patient it predicts {model.patient_rule.rule()}.")
    if results.intervals.resamples:
        lines.append(f"In brackets: {results.intervals.confidence:.0%} intervals.")
    return "\n".join(lines)


def decided_patients(one: SetScores, results: Scores) -> GroupScores | None:
    """The scores of a set's patients, if the model has a rule of its own for them."""
    model = networks(results).get(one.model)
    return one.per_patient if model and model.patient_rule else None


def _figure_lines(names: Sequence[str], metrics: Mapping[str, Score], signed: bool = False) -> Iterator[str]:
    for name in names:
        if name in metrics:
            yield f"  {METRICS[name].title:<18} {score_text(name, metrics[name], signed)}"


def _group_line(title: str, group: GroupScores, metric: str) -> str:
    return f"  {title}, {size_text(group)}: {METRICS[metric].title} {score_text(metric, group.metrics[metric])}"


def set_sentences(one: SetScores, results: Scores) -> Iterator[str]:
    task = task_of(results)
    values = {name: value_text(name, score) for name, score in one.metrics.items()}
    if one.confusion:
        right = sum(cell.images for cell in one.confusion if cell.label == cell.prediction)
        yield f"Of {size_text(one)}, {right:,} ({values['accuracy']}) were classified as labelled."
    if one.two_by_two:
        yield _positive_sentence(one, results)
        if len(results.positive_classes) > 1:
            yield cut_off_sentence(one, results)
    if task.words.opening:
        present = sum(own.count > 0 for own in one.by_class)
        yield task.words.opening.format(
            size=size_text(one), outputs=len(task.classes), outputs_present=present, **values
        )
    if patients := decided_patients(one, results):
        names = [name for name in main_metrics(results)[:3] if name in patients.metrics]
        figures = [f"{METRICS[name].title} {score_text(name, patients.metrics[name])}" for name in names]
        yield f"Deciding once for each of {counted(patients.count, 'patient')}: {', '.join(figures)}."
    name, by_chance = task.chance
    score = one.metrics[name]
    if score.value is None:
        yield f"{METRICS[name].title} is undefined: {score.undefined}."
    elif score.low is not None and score.low <= by_chance:
        yield task.words.no_better_than_chance
    lead = leading_metric(one, results)
    sites = [site for site in one.sites if site.site and site.metrics[lead].value is not None]
    if len(sites) > 1:
        sites.sort(key=lambda site: site.metrics[lead].value or 0)
        low, high = (f"{value_text(lead, site.metrics[lead])} ({site.site})" for site in (sites[0], sites[-1]))
        yield f"{METRICS[lead].title} ranges by site from {low} to {high}."
    if one.count < _FEW_IMAGES:
        yield "The set is small: read the intervals, not the single figures."


def _positive_sentence(one: SetScores, results: Scores) -> str:
    positive, table = results.positive_class, one.two_by_two
    assert table is not None
    found, alarms = table.true_positives, table.false_positives
    positives, negatives = found + table.false_negatives, alarms + table.true_negatives
    phrases = []
    if positives:
        phrases.append(f"found {found:,} of the {positives:,} labelled {positive}")
    if negatives:
        which = "others" if positives else f"as {positive}"
        phrases.append(f"wrongly flagged {alarms:,} of the {negatives:,} {which}")
    subject = "The model" if one.model in networks(results) else "These predictions"
    return f"{subject} {', and '.join(phrases)}."


def cut_off_sentence(one: SetScores, results: Scores) -> str:
    """For several positive classes."""
    cut_off = one.two_by_two and one.two_by_two.cut_off
    if not cut_off:
        return f"An image is positive if its prediction is {results.positive_class}."
    text = Calibration(positive_classes=tuple(results.positive_classes), threshold=cut_off).threshold_text
    return f"An image is positive if the summed probability of {results.positive_class} is at least {text}."


def overall_sentences(results: Scores) -> Iterator[str]:
    for model in results.models:
        name = model.name
        sets = sets_of(name, results)
        lead, kinds = leading_metric(sets[0], results), {one.kind for one in sets if not one.all_seen}
        title = METRICS[lead].title
        external, internal = _overall(results, name, "external", lead), _overall(results, name, "internal", lead)
        if external and internal:
            yield f"{name}: {title} is {external}, against {internal}.{_rates_elsewhere(results, name)}"
        elif external:
            yield f"{name}: {title} is {external}.{_rates_elsewhere(results, name)}"
        elif all(one.all_seen for one in sets):
            yield f"{name} was made from these images, so this report does not test it."
        elif kinds == {"internal"} and model.preprocessing:
            yield f"{name} was tested on internal data only, so this report does not show how it does at another site."
        elif kinds == {"unknown"} and model.preprocessing:
            yield (f"{name} came without its run folder, so nothing here shows that each image and site is new to it.")
    if any(one.kind_is_assumed for one in results.sets):
        yield "The other source may be from the model's own site, so this may not be an external test."
    for name, kind in {one.set: one.kind for one in results.sets if one.kind_is_stated}.items():
        yield f"That {name} is {kind} was stated by the user, and not checked."
    for pair in results.comparisons:
        yield from _comparison_sentences(pair, results)


def _comparison_sentences(pair: Comparison, results: Scores) -> Iterator[str]:
    """Two models may rank images alike and decide them differently, so each verdict names its metric."""
    if pair.all_seen:
        yield f"On {pair.set}, {pair.model} or {pair.against} was made from these images, so neither is judged better."
        return
    verdicts = []
    for name in dict.fromkeys([leading_metric(pair, results), "sensitivity", "specificity"]):
        score = pair.metrics.get(name)
        if score and score.value is not None:
            title, verdict = METRICS[name].title, _verdict(score, METRICS[name].lower_is_better)
            verdicts.append(f"{title} {verdict}: {score_text(name, score, signed=True)}.")
    if verdicts:
        yield f"{pair.model} against {pair.against}, on {pair.set}. {' '.join(verdicts)}"


def _overall_group(results: Scores, model: str, kind: str, metric: str) -> MeanScores | SetScores | None:
    """The mean over the model's sets of this kind, or its only such set, if that has the metric."""
    groups: list[MeanScores | SetScores] = [*results.means, *(one for one in results.sets if not one.all_seen)]
    for group in groups:
        if (group.model, group.kind) == (model, kind) and group.metrics[metric].value is not None:
            return group
    return None


def _overall(results: Scores, model: str, kind: str, metric: str) -> str | None:
    group = _overall_group(results, model, kind, metric)
    if group is None:
        return None
    score, several, one = group.metrics[metric], f"{kind} sets", f"{kind} data"
    if kind_of(group, results) == ASSUMED:
        several, one = "other sources", "another source"
    if (score.sets or 1) > 1:
        return f"{score_text(metric, score)} as the mean over {score.sets} {several}"
    return f"{score_text(metric, score)} on {one}"


def _rates_elsewhere(results: Scores, model: str) -> str:
    """A model may rank images as well at another site, while its threshold fails there."""
    rates = []
    for metric in ("sensitivity", "specificity"):
        if metric in main_metrics(results) and (there := _overall_group(results, model, "external", metric)):
            rates.append(f"{metric} is {value_text(metric, there.metrics[metric])}")
            if at_home := _overall_group(results, model, "internal", metric):
                rates[-1] += f" against {value_text(metric, at_home.metrics[metric])}"
    return f" {', and '.join(rates).capitalize()}." if rates else ""


def _verdict(difference: Score, lower_is_better: bool) -> str:
    if difference.low is None or difference.high is None:
        return "is not judged without an interval"
    if difference.low <= 0 <= difference.high:
        return "is not clearly different"
    if (difference.high < 0) == lower_is_better:
        return "is better"
    return "is worse"


def about_model(model: ScoredModel) -> Iterator[str]:
    if model.preprocessing is None:
        yield f"The predictions of {model.name} were read from a file, and nothing is known of how they were made."
        return
    kind = f"a {model.architecture.removeprefix(CUSTOM)} network"
    if model.members:
        kind = "an ensemble"
    yield f"The model is {kind} with {model.parameters:,} parameters, which takes {input_text(model)}."
    yield training_text(model)
    if model.flips and not model.members:
        yield "Its outputs are averaged over each image and its mirror image."
    if model.precision:
        yield f"It ran as an ONNX export, in {model.precision}."
    if model.resizing:
        yield f"It was {model.resizing}."
    subject = "For a single image it" if model.patient_rule else "It"
    yield f"{subject} predicts {model.prediction_rule}."


def about_scoring(model: ScoredModel, results: Scores) -> Iterator[str]:
    origins = KINDS | {ASSUMED: "Another source, whose site was not checked"}
    sets = sets_of(model.name, results)
    tested = [f"{one.set} ({origins[kind_of(one, results)].lower()}; {tested_text(one)})" for one in sets]
    yield f"It was scored on {', '.join(tested)}."
    if model.preprocessing:
        yield from _independence_sentences(sets)
    if len(results.positive_classes) > 1 and sets[0].two_by_two:
        yield cut_off_sentence(sets[0], results)
    if any(score.low is not None for one in sets for score in one.metrics.values()):
        unit = "images, since no patient ids were given"
        if any(one.patients for one in sets):
            unit = "patients, in which an image without a patient id counts as a patient"
        level, resamples = results.intervals.confidence, results.intervals.resamples
        yield f"The {level:.0%} confidence intervals come from {resamples:,} bootstrap resamples of {unit}."
        yield "They are percentile intervals, widened where cases are few."
    yield f"The analysis used visionmlp {results.visionmlp_version}."


def _independence_sentences(sets: Sequence[SetScores]) -> Iterator[str]:
    """What the scored images had to do with making the model."""
    for one in sets:
        if one.seen and one.seen.as_whole:
            yield f"The model was made from {one.set}, so it is no test."
        elif one.all_seen:
            yield f"Every picture or patient of {one.set} had been used in making the model, so it is no test."
        elif one.with_seen:
            others = counted(one.with_seen.count - one.count, "further image")
            yield f"That leaves out {others} of {one.set}, whose picture or patient had been used in making the model."
    if sets[0].split == OUT_OF_FOLD:
        yield (
            "Each image was predicted by the model of the fold that left it out, and these predictions were also "
            "used for any calibration and choice of epoch."
        )
    elif any(one.seen is None or one.seen.is_partial or one.seen.misses_near_copies for one in sets):
        yield "Not all that the model was made from is on record, so these images may have been among it."
    elif not any(one.all_seen for one in sets):
        yield "None of the scored images is on record as used in training, validation or calibration."


def settings_rows(model: ScoredModel) -> list[tuple[str, str]]:
    """Those that were in use. A model's config.json has all."""
    recipe = section(model.training, "recipe")
    if recipe.get("fine_tune") == "probe":
        return []
    used = [name for name in _SETTINGS if recipe.get(name) or (name, recipe.get(name)) == ("seed", 0)]
    if str(recipe.get("model")).startswith(CUSTOM) and "drop_path" in used:  # It is not applied to a user's module.
        used.remove("drop_path")
    return [(_SETTINGS[name], _text(recipe[name])) for name in used]


def _text(value: Any) -> str:
    if isinstance(value, list):
        return ", ".join(map(_text, value))
    if isinstance(value, float):
        return f"{value:.4g}"
    return str(value)
