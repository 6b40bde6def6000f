"""A model's record in sentences: its README.md, in the format of the Hugging Face Hub, and the report's methods.

All are made from the stored card alone, so they hold no path, file name or patient id.
"""

import re
from collections import Counter
from collections.abc import Iterator
from typing import Any

import yaml

from visionmlp.artifacts.model_card import CUSTOM, ModelCard
from visionmlp.artifacts.scores import ScoredModel
from visionmlp.core.errors import counted, listed
from visionmlp.core.intensity import AS_IS, OWN_RANGE
from visionmlp.core.terminal import markdown_text, printable
from visionmlp.images import Preprocessing
from visionmlp.images.preprocessing import SCALES_OF_8_BITS
from visionmlp.tasks import TASKS

Described = ModelCard | ScoredModel  # The second is what metrics.json keeps of a card.

NOTICE = "For research only. This is not a medical device, and not for diagnosis or treatment."
_RESIZING = {
    "squash": "resized to",
    "pad": "resized and padded to",
    "crop": "resized and cropped at the centre to",
    "trim": "trimmed of blank borders, resized to",
}
_STANDARDISING = {
    "dataset": "standardised by fixed values for each channel",
    "image": "standardised by their own mean and deviation",
    "histogram": "histogram-equalised",
}
_AUGMENTATIONS = {
    "crop_scale": "random crops",
    "rand_augment": "RandAugment",
    "flip": "flips",
    "translate": "shifts",
    "rotate": "rotations",
    "zoom": "zooms",
    "lighting": "changes of light and tone",
    "colour": "changes of colour",
    "detail": "blurring and sharpening",
    "noise": "noise",
    "erasing": "random erasing",
    "mixup": "mixup",
    "cutmix": "CutMix",
}
_OPTIMISERS = {"adamw": "AdamW", "adam": "Adam", "sgd": "SGD", "lamb": "LAMB", "muon": "Muon", "nmuon": "Muon"}
_SCORED_IMAGES = {
    "validation": "the validation images, which are no independent test",
    "test": "the images of its test split that it has not seen",
}
_TO_ADD = "Its owner has yet to add where the training images came from, and a licence."
_CLASSES_LISTED = 30
# Beyond what `markdown_text` escapes: the marks of a picture, a template, and an address that would become a link.
_MORE_MARKUP = re.compile(r"[!{}@]|:(?=//)|(?<=www)\.")


def readme_for(card: ModelCard) -> str:
    """A card without classes is a backbone's, which gives features and is there to start other models from."""
    kind, pipeline, paragraphs = "backbone", "image-feature-extraction", _about_backbone(card)
    if card.classes:
        kind, pipeline, paragraphs = "classifier", "image-classification", _about_classifier(card)
    title = card.title or f"Image {kind}: {card.architecture.removeprefix(CUSTOM)}"
    opening = [f"# {_as_text(title)}", NOTICE, "## What it does"]
    if card.instructions:
        opening.append(f"Its owner's instructions: {_as_text(card.instructions)}")
    about = {"library_name": "visionmlp", "pipeline_tag": pipeline, "tags": ["visionmlp"]}
    return "\n\n".join([f"---\n{yaml.safe_dump(about, sort_keys=False)}---", *opening, *paragraphs]) + "\n"


def calibration_section(card: ModelCard) -> str:
    """To follow a card that its owner has edited."""
    text = f"{calibration_sentence(card)} In place of any rule above, it predicts {card.calibration.rule()}."
    text = " ".join([text, *patient_sentences(card)])
    return f"\n## Calibrated since\n\n{_as_text(text)}\n"


def _about_backbone(card: ModelCard) -> Iterator[str]:
    yield "It has no classes and makes no predictions. Its weights are a start for training on labelled images."
    yield f"- Input: {_as_text(input_text(card))}"
    yield "## Use"
    yield "```sh\nvisionmlp train --data SRC --init FOLDER --out RUN\n```"
    yield "## How it was made"
    yield _as_text(" ".join(_training_sentences(card)))
    yield "## Limits"
    yield f"Nothing here shows how well it suits other kinds of images. {_TO_ADD}"


def _about_classifier(card: ModelCard) -> Iterator[str]:
    classes = ", ".join(card.classes[:_CLASSES_LISTED])
    if len(card.classes) > _CLASSES_LISTED:
        classes += f" and {len(card.classes) - _CLASSES_LISTED:,} more"
    flag = "not checked"
    if card.checks_ood:
        flag = "`unfamiliar` is 1 for an image unlike those of training"
    lines = [
        _as_text(f"{card.task.words.outputs_in_full}: {classes}"),
        _as_text(f"Input: {input_text(card)}"),
        _as_text(f"Prediction: {card.calibration.rule()}"),
        f"Unfamiliar images: {flag}",
    ]
    yield "- " + "\n- ".join(lines)
    yield "## Use"
    if card.architecture.startswith(CUSTOM):
        yield "The folder holds no code. Build the module, and give it to `visionmlp.load(FOLDER, model=...)`."
    else:
        yield "```sh\nvisionmlp predict FOLDER IMAGES\nvisionmlp serve FOLDER\n```"
    yield "## How it was made"
    yield _as_text(training_text(card))
    for split, images in _SCORED_IMAGES.items():
        stored, scores = section(card.training, split), []
        for name, title in (("auroc", "AUROC"), ("accuracy", "accuracy"), ("mae", "MAE")):
            if isinstance(stored.get(name), float):
                scores.append(f"{title} {stored[name]:.3f}")
        if scores:
            before = ", before it was calibrated again" if card.calibrated else ""
            yield f"Scores on {images}{before}: {', '.join(scores)}."
    yield "## Limits"
    yield (
        "Nothing here shows how the model does on other sites, devices or populations. A threshold seldom holds at a "
        "new site. Score the model there with `visionmlp evaluate`, and set a threshold with `visionmlp calibrate`. "
        + _TO_ADD
    )


def _as_text(text: str) -> str:
    """Markdown would make a link, a picture or HTML of a class's name."""
    return _MORE_MARKUP.sub(r"\\\g<0>", markdown_text(printable(text)))


def input_text(model: Described) -> str:
    assert model.preprocessing is not None  # Only a file of predictions has none.
    inputs = []
    for steps in dict.fromkeys([member.preprocessing for member in model.members] or [model.preprocessing]):
        height, width = steps.size
        inputs.append(
            f"{_pictures_text(steps)}, {_RESIZING[steps.resize]} {height}×{width} px and "
            f"{_STANDARDISING[steps.standardize]}"
        )
    return "; or ".join(inputs)


def _pictures_text(steps: Preprocessing) -> str:
    text = "grey images" if steps.channels == 1 else "colour images"
    if steps.source_bands:
        text = f"images of {counted(steps.source_bands, 'band')}"
    if steps.bands:
        text += f" (it uses {', '.join(map(str, steps.bands))})"
    if steps.frame:
        text += f" (frame {steps.frame} of a file with several)"
    if steps.scale and steps.scale not in SCALES_OF_8_BITS and steps.high_depth == OWN_RANGE:
        text += f" (deep values without a window go from black at {steps.scale[0]:g} to white at {steps.scale[1]:g})"
    if steps.high_depth == AS_IS:
        return f"{text} with their values as they are"
    if steps.high_depth != OWN_RANGE:
        text += f" in the window {steps.high_depth.replace(':', ' to ')}"
    return text


def training_text(model: Described) -> str:
    return " ".join([*_training_sentences(model), calibration_sentence(model), *patient_sentences(model)])


def patient_sentences(model: Described) -> Iterator[str]:
    rule = model.patient_rule
    if rule is None:
        return
    yield f"For a patient it predicts {rule.rule()}."
    kind = "out-of-fold patient" if section(model.training).get("folds") else "validation patient"
    if model.calibrated:
        kind = "local patient"
    if rule.validation_images:
        yield f"That rule was fitted on {counted(rule.validation_images, kind)}."
    elif model.members and not section(model.training).get("folds"):
        yield "That rule is the mean of its members'."


def _training_sentences(model: Described) -> Iterator[str]:
    """Whatever a release has stored is told as far as it goes."""
    if model.members:
        kinds: Counter[str] = Counter()
        for member in model.members:
            height, width = member.preprocessing.size
            flips = ", with its mirror image" if member.test_flips else ""
            kinds[f"{member.architecture} on an image of {height}×{width} px{flips}"] += 1
        members = "; ".join(f"{count} × {kind}" for kind, count in kinds.items())
        yield f"It is an ensemble of {counted(len(model.members), 'network')}: {members}."
    training = section(model.training)
    images, recipe = section(training, "images"), section(training, "recipe")
    if not images:
        if not model.members:
            yield "The model holds no record of its training."
        return
    start = f" from {training['started_from']}" if training.get("started_from") else ""
    if training.get("folds"):
        yield f"It was trained{start} in {training['folds']} folds of {images.get('in_folds')} images."
    elif images.get("val") == 0:
        yield f"It was trained{start} on {images.get('train')} images, with none for validation or calibration."
    else:
        yield f"It was trained{start} on {images.get('train')} images, with {images.get('val')} others for validation."
    if training.get("teacher"):
        yield f"It learnt to give the features of {training['teacher']}."
    if training.get("answers_of"):
        yield f"Beside the labels it learnt the answers of {training['answers_of']}, trained on the same split."
    if images.get("test"):
        yield f"{images['test']} further images were set aside as its test split."
    if recipe.get("fine_tune") == "probe":
        weighted = ", with every class weighted equally" if recipe.get("balance") else ""
        yield f"The network stayed frozen, and a penalised linear model was fitted on its features{weighted}."
        return
    if recipe.get("fine_tune") == "head":
        yield "Only its head learnt, and the rest of the network stayed frozen."
    if recipe.get("optimizer"):
        optimiser = _OPTIMISERS.get(recipe["optimizer"], recipe["optimizer"])
        yield _length_sentence(model)
        yield (
            f"The optimiser was {optimiser}, with a learning rate of up to {recipe.get('lr')} and batches of up to "
            f"{recipe.get('batch_size')} images."
        )
    if recipe.get("head_lr"):
        yield f"The head had a rate of its own, of up to {recipe['head_lr']}."
    if recipe.get("layer_decay", 1) != 1:
        yield f"Each block learnt at {recipe['layer_decay']} times the rate of the next."
        if recipe.get("freeze_below"):
            yield f"Blocks whose rate came to under {recipe['freeze_below']} times the top one's stayed frozen."
    if recipe.get("balance"):
        unit = "source" if training.get("teacher") else "class"
        yield f"Every {unit} was drawn equally often."
    used = [words for name, words in _AUGMENTATIONS.items() if recipe.get(name)]
    if used:
        yield f"The images were augmented by {', '.join(used)}."
    if training.get("epoch"):
        yield _kept_sentence(training)


def where_stopped(model: Described) -> str:
    """For a model of a run that is not finished, as in `after epoch 1 of 50`. Otherwise nothing."""
    progress, recipe = section(model.training, "progress"), section(model.training, "recipe")
    if not progress or progress.get("finished"):
        return ""
    if recipe.get("time"):
        return f"after epoch {progress.get('epochs')}, before its {_seconds(recipe)} were over"
    return f"after epoch {progress.get('epochs')} of {recipe.get('epochs')}"


def _seconds(recipe: dict[str, Any]) -> str:
    return f"{str(recipe['time']).removesuffix('.0')} seconds"


def _length_sentence(model: Described) -> str:
    recipe, progress = section(model.training, "recipe"), section(model.training, "progress")
    if stop := where_stopped(model):
        return f"Training stopped {stop}."
    length = f"{recipe.get('epochs')} epoch"
    if recipe.get("epochs") != 1:
        length += "s"
    if recipe.get("time"):
        length = _seconds(recipe)
    if section(model.training).get("folds"):
        if recipe.get("time"):
            return f"Training ran for {length} over all folds."
        return f"Training ran for {length} in each fold."
    if not progress:  # An earlier release's card does not say whether its run came to an end.
        return f"Training was set to run for {length}."
    if recipe.get("time"):
        length += f", which ended at epoch {progress.get('epochs')}"
    return f"Training ran for {length}."


def _kept_sentence(training: dict[str, Any]) -> str:
    recipe = section(training, "recipe")
    score = str(recipe.get("select_by"))
    # The loss decides in pre-training, and where the validation images leave the score undefined.
    if section(training, "validation").get(score) is None:
        score = "loss"
    score = score.upper() if score in ("auroc", "mae", "rmse", "r2") else score.replace("_", " ")
    epoch = f"the epoch with the best validation {score}"
    if recipe.get("keep_last") or section(training, "images").get("val") == 0:
        epoch = "the last epoch"
    if training.get("folds"):
        return f"Each fold kept {epoch}."
    weights = "The weights were"
    if training.get("weights") == "ema":
        weights = "The moving average of the weights was"
    return f"{weights} kept from {epoch} (epoch {training['epoch']})."


def calibration_sentence(model: Described) -> str:
    """How its probabilities, and then its thresholds, came about."""
    calibration, local, training = model.calibration, section(model.calibrated), section(model.training)
    kind = "out-of-fold prediction" if training.get("folds") else "validation image"
    if local:
        cases = counted(calibration.validation_images, "local image")
        text, kind = f"A slope and intercept were then fitted on {cases}.", "local image"
    elif model.members and not training.get("folds"):
        text = "Its members keep the calibration that they had, and nothing was fitted to the ensemble."
        if calibration.has_threshold:
            text += " Its threshold is the mean of theirs, as log odds."
        return text
    elif TASKS[calibration.task].fixed_calibration:
        return TASKS[calibration.task].fixed_calibration
    elif calibration.validation_images:
        images = counted(calibration.validation_images, kind)
        text = f"The temperature ({calibration.temperature:.3g}) was fitted on {images}."
    elif calibration.temperature != 1:
        text = "Its temperature is fixed."
    else:
        text = "No temperature was fitted to its probabilities."
    if any(calibration.intercepts) and not local:
        frequencies = "odds of the labels" if calibration.thresholds else "frequencies of the classes"
        fitted = "a multiple, fitted with it, of " if calibration.validation_images else ""
        text += f" Intercepts were added, which are {fitted}the log {frequencies} in training."
    if calibration.has_threshold and (local or section(training, "images")):
        text += f" {_threshold_sentence(model, f'the {kind}s')}"
    return text


def _threshold_sentence(model: Described, images: str) -> str:
    """A threshold that the images could not settle is 0.5, or after `calibrate` the one that the label had."""
    calibration, local = model.calibration, section(model.calibrated)
    settings, aim = local or section(model.training, "recipe"), "the greatest sensitivity plus specificity"
    for name in ("sensitivity", "specificity"):
        if isinstance(settings.get(name), float):
            aim = f"a {name} of {settings[name]:.1%}"
    if calibration.threshold == 0.5:
        return "The threshold was left at 0.5."
    if calibration.keeps_networks_decisions and not local:
        return "The threshold was not fitted: it lies where the network's two outputs are equal."
    if calibration.threshold is not None:
        return f"The threshold was set for {aim} on {images}."
    if isinstance(model, ScoredModel):
        thresholds = model.thresholds
    else:
        thresholds = dict(zip(model.classes, calibration.thresholds, strict=True))
    fitted = []
    for label, threshold in thresholds.items():
        if threshold != 0.5 and (not local or f"threshold of {label}" in section(local, "estimates")):
            fitted.append(label)
    others = [label for label in thresholds if label not in fitted]
    if not fitted:
        return "No label's threshold was fitted."
    if not others:
        return f"Each label's threshold was set for {aim} on {images}."
    return f"Thresholds were set for {aim} on {images} for {listed(fitted)}, and not fitted for {listed(others)}."


def section(record: Any, *keys: str) -> dict[str, Any]:
    """A part of a card's free JSON, or nothing where a file holds something else there."""
    for key in keys:
        record = section(record).get(key)
    return record if isinstance(record, dict) else {}
