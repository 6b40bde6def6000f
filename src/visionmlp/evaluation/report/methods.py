"""The methods paragraph, made from the record, and the settings in words."""

from collections.abc import Iterator
from typing import Any

from visionmlp.artifacts.describing import input_text, training_text
from visionmlp.artifacts.scores import ScoredModel, Scores
from visionmlp.evaluation.report.wording import ASSUMED, KINDS, finding, kind_of, size_text

# The settings that the paragraph does not spell out, in the order in which they are listed.
_SETTINGS = {
    "seed": "Random seed",
    "schedule": "Learning rate schedule",
    "warmup_epochs": "Warm-up, epochs",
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
    "noise": "Largest noise, in deviations",
    "erasing": "Chance of erasing a box",
    "mixup": "Mixup alpha",
    "cutmix": "CutMix alpha",
}


def methods_text(model: ScoredModel, results: Scores) -> str:
    return " ".join([*_about_model(model), *_about_scoring(model, results)])


def _about_model(model: ScoredModel) -> Iterator[str]:
    if model.preprocessing is None:
        yield f"The predictions of {model.name} were read from a file, and nothing is known of how they were made."
        return
    kind = "an ensemble" if model.members else f"a {model.architecture} network"
    yield f"The model is {kind} with {model.parameters:,} parameters, which takes {input_text(model)}."
    yield training_text(model)
    if model.flips and not model.members:
        yield "Its outputs are averaged over each image and its mirror image."
    if model.precision:
        yield f"It ran as an ONNX export, in {model.precision}."
    if model.resizing:
        yield f"It was {model.resizing}."
    yield f"It predicts {model.prediction_rule}."


def _about_scoring(model: ScoredModel, results: Scores) -> Iterator[str]:
    sets = [one for one in results.sets if one.model == model.name]
    tested = []
    for one in sets:
        kind = kind_of(one, results)
        origin = "another source, whose site was not checked" if kind == ASSUMED else KINDS[kind].lower()
        tested.append(f"{one.set} ({origin}; {size_text(one)})")
    yield f"It was scored on {', '.join(tested)}, and nothing was fitted to these images for this report."
    if any(one.seen and (one.seen.pictures or one.seen.images_of_patients) for one in sets):
        yield "Some of their pictures or patients had been used in making the model."
    if len(finding(results)) > 1:
        yield f"An image counted as positive by the summed probability of {results.positive_class}."
    if intervals := results.intervals.resamples:
        unit = "patients" if all(one.patients for one in sets) else "patients, or of images where no patient was named"
        level = f"{results.intervals.confidence:.0%}"
        yield f"The {level} confidence intervals come from {intervals:,} bootstrap resamples of {unit}."
    yield f"The analysis used visionmlp {results.visionmlp_version}."


def settings_rows(model: ScoredModel) -> list[tuple[str, str]]:
    """Those that were in use. A model's config.json has all."""
    recipe = model.training.get("recipe") if isinstance(model.training, dict) else None
    if not isinstance(recipe, dict) or recipe.get("fine_tune") == "probe":
        return []
    rows = []
    for name, title in _SETTINGS.items():
        value = recipe.get(name)
        if value or (name == "seed" and value == 0):
            rows.append((title, _text(value)))
    return rows


def _text(value: Any) -> str:
    if isinstance(value, list):
        return ", ".join(map(_text, value))
    return f"{value:.4g}" if isinstance(value, float) else str(value)
