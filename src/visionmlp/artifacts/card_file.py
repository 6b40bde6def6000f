"""The model card's place in a model folder's config.json. Reading it needs no torch."""

from pathlib import Path
from typing import Any

from visionmlp.artifacts.describing import readme_for
from visionmlp.artifacts.locating import CONFIG, OUR_KEY, README
from visionmlp.artifacts.migrations import NEWEST, card_from_version_1, check_version
from visionmlp.artifacts.model_card import ModelCard
from visionmlp.core.errors import UserError
from visionmlp.core.files import read_json, write_json, write_text
from visionmlp.core.intensity import OWN_RANGE
from visionmlp.core.naming import command
from visionmlp.images.preprocessing import SCALES_OF_8_BITS, Preprocessing

_BASELINE = "visionmlp_baseline"  # how timm builds one of its own models that we have changed
# Programs have read these fields under `details` since the first release, so they stay there.
_DETAILS = {"training", "calibration", "imported", "calibrated"}
_OPTIONAL = ("class_order", "patient_rule", "members", "familiarity", "title", "instructions")


def config_of(card: ModelCard, others: dict[str, Any]) -> dict[str, Any]:
    """`others` are timm's fields, or a whole config with an earlier card."""
    optional = {name for name in _OPTIONAL if getattr(card, name)}
    fields = card.model_dump(mode="json", include={"classes", "preprocessing", "test_flips", *optional})
    details = card.model_dump(include=_DETAILS)
    fields["details"] = {name: value for name, value in details.items() if value is not None}
    config = {"architecture": card.architecture, **others}
    config[OUR_KEY] = {"format_version": NEWEST["model folder"], **fields}
    if card.classes and "model_args" in config:
        _tell_transformers(config, card)
    return config


def _tell_transformers(config: dict[str, Any], card: ModelCard) -> None:
    """Its pipeline is to give our answers, or not to load."""
    calibration = card.calibration
    config["problem_type"] = card.task.problem_type
    is_calibrated_there = calibration.temperature == 1 and not any(calibration.intercepts)
    if "calibration" in config["model_args"]:  # Only the models that we register take it.
        scaling = {"temperature": calibration.temperature, "intercepts": list(calibration.intercepts)}
        config["model_args"] = config["model_args"] | {"calibration": scaling}
        is_calibrated_there = True
    has_timms_input = timm_can_prepare(card.preprocessing) and not card.test_flips
    config.pop("image_processor_type", None)
    if not (is_calibrated_there and has_timms_input and calibration.threshold is None):
        config["image_processor_type"] = "OnlyInVisionmlp"  # transformers refuses a name that it does not know.


def timm_can_prepare(steps: Preprocessing) -> bool:
    """Whether timm's transforms give a model the input that it was trained on."""
    has_8_bits = steps.high_depth == OWN_RANGE and steps.scale in ((), *SCALES_OF_8_BITS)
    has_plain_pixels = has_8_bits and not (steps.floats or steps.source_bands)
    return has_plain_pixels and steps.resize in ("squash", "crop") and steps.standardize == "dataset"


def replace_card(folder: Path, card: ModelCard) -> None:
    write_json(folder / CONFIG, config_of(card, read_json(folder / CONFIG)))
    write_readme(folder, card)


def write_readme(folder: Path, card: ModelCard) -> None:
    write_text(folder / README, readme_for(card))


def read_card(path: Path) -> ModelCard:
    config = read_json(path)
    ours = config.get(OUR_KEY)
    if not isinstance(ours, dict):
        raise UserError(
            f"{path} was not written by visionmlp, or is damaged: it has no {OUR_KEY!r} section with the classes "
            f"and preprocessing. If timm's save_for_hf wrote its folder, `{command('import')}` converts that."
        )
    version = check_version("model folder", path, ours.get("format_version"))
    details = ours.get("details")
    if not isinstance(details, dict):
        raise UserError(f"{path} is damaged: it has no details.")
    fields = {"architecture": config.get("architecture"), **ours}
    if fields["architecture"] == _BASELINE and isinstance(config.get("model_args"), dict):
        fields["architecture"] = config["model_args"].get("name")
    fields |= {name: details[name] for name in _DETAILS if details.get(name)}
    if version == 1:
        fields = card_from_version_1(fields)
    return ModelCard.parse(fields, f"{path} is damaged")
