"""README.md in a model folder: the model card for people, in the format of the Hugging Face Hub.

It is made from the stored card alone, so it holds no path, file name or patient id.
"""

import re
from collections.abc import Iterator
from typing import Any

import yaml

from visionmlp.artifacts.describing import NOTICE, OUTPUT_WORDS, calibration_sentence, input_text, training_text
from visionmlp.artifacts.model_card import CUSTOM, ModelCard
from visionmlp.core.tables import markdown_text
from visionmlp.core.terminal import printable

_CLASSES_LISTED = 30
# Beyond what `markdown_text` escapes: the marks of a picture, a template, and an address that would become a link.
_MORE_MARKUP = re.compile(r"[!{}@]|:(?=//)|(?<=www)\.")


def readme_for(card: ModelCard) -> str:
    about = {"library_name": "visionmlp", "pipeline_tag": "image-classification", "tags": ["visionmlp"]}
    return "\n\n".join([f"---\n{yaml.safe_dump(about, sort_keys=False)}---", *_paragraphs(card)]) + "\n"


def calibration_section(card: ModelCard) -> str:
    """To follow a card that its owner has edited."""
    text = f"{calibration_sentence(card)} In place of any rule above, it predicts {card.calibration.rule()}."
    return f"\n## Calibrated since\n\n{_as_text(text)}\n"


def _paragraphs(card: ModelCard) -> Iterator[str]:
    yield f"# Image classifier: {_as_text(card.architecture.removeprefix(CUSTOM))}"
    yield NOTICE
    yield "## What it does"
    classes = ", ".join(card.classes[:_CLASSES_LISTED])
    if len(card.classes) > _CLASSES_LISTED:
        classes += f" and {len(card.classes) - _CLASSES_LISTED:,} more"
    flag = "`unfamiliar` is 1 for an image unlike those of training" if card.checks_familiarity else "not checked"
    lines = [
        f"{OUTPUT_WORDS[card.calibration.task]}: {classes}",
        f"Input: {input_text(card)}",
        f"Prediction: {card.calibration.rule()}",
    ]
    yield "\n".join([*(f"- {_as_text(line)}" for line in lines), f"- Unfamiliar images: {flag}"])
    yield "## Use"
    if card.architecture.startswith(CUSTOM):
        yield "The folder holds no code. Build the module, and give it to `visionmlp.load(FOLDER, model=...)`."
    else:
        yield "```sh\nvisionmlp predict FOLDER IMAGES\nvisionmlp serve FOLDER\n```"
    yield "## How it was made"
    yield _as_text(training_text(card))
    if scores := _validation_scores(card.training):
        yield f"Scores on the validation images, which are no independent test: {_as_text(scores)}."
    yield "## Limits"
    yield (
        "Nothing here shows how the model does on other sites, devices or populations. A threshold seldom holds at a "
        "new site. Score the model there with `visionmlp evaluate`, and set a threshold with `visionmlp calibrate`. "
        "Its owner has yet to add where the training images came from, and a licence."
    )


def _validation_scores(training: Any) -> str:
    scores = training.get("validation") if isinstance(training, dict) else None
    if not isinstance(scores, dict):
        return ""
    titles = {"auroc": "AUROC", "accuracy": "top-1 accuracy", "mae": "MAE"}
    return ", ".join(
        f"{title} {scores[name]:.3f}" for name, title in titles.items() if isinstance(scores.get(name), float)
    )


def _as_text(text: str) -> str:
    """Markdown would make a link, a picture or HTML of a class's name."""
    return _MORE_MARKUP.sub(r"\\\g<0>", markdown_text(printable(text)))
