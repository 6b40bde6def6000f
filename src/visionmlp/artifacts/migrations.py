"""The newest version of each stored format, and the migrations that bring an older file up to it.

Only the newest version is written. tests/stored keeps a file of every version, which must stay readable.
"""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from visionmlp.core.errors import UserError
from visionmlp.core.files import read_json

NEWEST = {
    "model folder": 4,
    "export": 4,
    "ensemble": 1,
    "calibration": 1,
    "run": 3,
    "checkpoint": 2,
    "split": 1,
    "thumbnails": 1,
    "recipe": 2,
    "scores": 3,
    "study": 2,
    "plan": 2,
    "bench": 1,
}


def check_version(kind: str, path: Path, found: object) -> int:
    """The version as a number. Refuse a stored file that has none, or one that this release does not know."""
    if isinstance(found, str) and found.isdecimal():  # Our YAML reader leaves numbers as text.
        found = int(found)
    if not isinstance(found, int) or found < 1:
        raise UserError(f"{path} is damaged, or was not written by visionmlp: it has no valid format version.")
    if found > NEWEST[kind]:
        raise UserError(
            f"{path} has format version {found}, and this visionmlp reads up to {NEWEST[kind]}. Upgrade it."
        )
    return found


def read_versioned(kind: str, path: Path) -> dict[str, Any]:
    """A JSON file of ours, whose `format_version` this release knows."""
    content = read_json(path)
    content["format_version"] = check_version(kind, path, content.get("format_version"))
    return content


def card_from_version_1(fields: dict[str, Any]) -> dict[str, Any]:
    """Only the record of its training said whether a model averages over flips."""
    training = fields.get("training")
    recipe = training.get("recipe") if isinstance(training, dict) else None
    return fields | {"test_flips": isinstance(recipe, dict) and recipe.get("test_flips") is True}


def run_from_version_2(run: dict[str, Any]) -> dict[str, Any]:
    """A run in folds kept the scores by the model's own rule apart from its result. Version 1 has no folds.

    The one seed of a run also drew its split.
    """
    recipe, splitting = run.get("recipe"), run.get("split_options")
    if isinstance(recipe, dict) and isinstance(splitting, dict):
        run = run | {"split_options": splitting | {"split_seed": recipe.get("seed", 0)}}
    folds, result = run.get("folds"), run.get("result")
    if isinstance(folds, dict) and isinstance(result, dict) and isinstance(folds.get("reported"), dict):
        return run | {"result": result | folds["reported"]}
    return run


def ignore_threshold(scores: Mapping[str, Any], threshold: float | None) -> bool:
    """Whether a run's scores went by the largest probability, as before version 3. Only the model can mend that."""
    return threshold is not None and "top1_accuracy" not in scores


def checkpoint_from_version_1(state: dict[str, Any]) -> None:
    """Update `state` in place."""
    learner, record = state["learner"], state["record"]
    learner.setdefault("ema_span", 0.0)  # A run of the first release keeps timm's warm-up to its end.
    learner["heads"] = {name: {} for name in learner["weights"]}
    if not record["best"] or record["best"]["calibration"].get("threshold") is None:
        return
    # Its history went by the largest probability. These names now stand for the scores by the threshold.
    for row in record["history"]:
        for name in list(row):
            if match := re.fullmatch(r"(val|ema)_(accuracy|balanced_accuracy|kappa)", name):
                row[f"{match[1]}_top1_{match[2]}"], row[name] = row[name], None


# What a plan of version 1 trained if it named no model, and what `model_args` without a model were meant for.
MODEL_OF_VERSION_1 = "caterpillar_nano"

_FAST = {
    "optimizer": "muon",
    "lr": 0.02,
    "schedule": "linear",
    "warmup_epochs": 1,
    "label_smoothing": 0.1,
    "translate": 0.05,
}
_ROBUST = {
    "model": "medmlp_nano",
    "img_size": [72, 72],
    "standardize": "histogram",
    "test_flips": True,
    "batch_size": 32,
    "optimizer": "muon",
    "lr": 0.005,
    "schedule": "linear",
    "warmup_epochs": 3,
    "label_smoothing": 0.1,
    "balance": True,
    "select_by": "auroc",
    "keep_last": True,
    "flip": 0.5,
    "translate": 0.25,
    "rotate": 8,
    "zoom": 0.2,
    "noise": 1.2,
    "mixup": 0.8,
    "cutmix": 1,
}
_PROBE = {
    "model": "facebook/dinov2-small",
    "pretrained": True,
    "fine_tune": "probe",
    "img_size": [224, 224],
    "resize": "squash",
    "balance": True,
    "select_by": "auroc",
}
# What the names of our own recipes mean in a file of version 1, for good. The papers' recipes do not change.
_RECIPES_OF_VERSION_1: dict[str, dict[str, Any]] = {
    "": _FAST,  # for a plan that names none
    "fast": _FAST,
    "fast-v2": _FAST | {"optimizer": "nmuon"},
    "robust-v1": _ROBUST,
    "robust": _ROBUST | {"resize": "trim", "min_steps": 600, "zoom": 0.6, "lighting": 1},
    "probe-v1": _PROBE,
    "probe": _PROBE | {"resize": "trim", "probe_features": "pooled", "probe_penalty": 400},
}
# The names that are gone, each with the one to write in its place.
SUCCESSORS = {"fast-v2": "fast", "robust-v1": "robust", "probe-v1": "probe"}


def recipe_name_from_version_1(name: Any) -> Any:
    """The name with the settings that it had. A path stays as it is."""
    if isinstance(name, str) and name in _RECIPES_OF_VERSION_1:
        return {"name": name, "settings": _RECIPES_OF_VERSION_1[name]}
    return name


def plan_from_version_1(plan: dict[str, Any]) -> dict[str, Any]:
    """Fill in the plan's defaults, and replace the names of recipes. Its reader finds what else is wrong with it."""
    plan = plan | {"default_model": MODEL_OF_VERSION_1, "seeds_draw_splits": True}
    settings = plan.get("settings") or {}
    if isinstance(settings, dict):
        plan["settings"] = _with_recipe_replaced({"recipe": ""} | settings)
    for key in ("data", "arms"):
        if isinstance(plan.get(key), dict):
            plan[key] = {name: _with_recipe_replaced(entry) for name, entry in plan[key].items()}
    return plan


def _with_recipe_replaced(entry: Any) -> Any:
    if not isinstance(entry, dict) or "recipe" not in entry:
        return entry
    return entry | {"recipe": recipe_name_from_version_1(entry["recipe"] or "")}


def run_settings_from_version_1(settings: dict[str, Any]) -> dict[str, Any]:
    """What study.json says of a run, with the default model that it left out."""
    if any("/" in name for name in settings):  # An ensemble has the settings of each member, by its name.
        return {name: run_settings_from_version_1(own) for name, own in settings.items()}
    if settings.keys() & {"model", "init", "init_from"}:
        return settings
    return {"model": MODEL_OF_VERSION_1} | settings


# The other value that a setting may have had in a study of version 1, under the name that is written today. None
# stands for a setting that the recipe did not have yet.
_OTHER_VALUES: dict[str, dict[str, Any]] = {
    "fast": {"optimizer": "nmuon"},
    "robust": {"resize": None, "min_steps": None, "zoom": 0.2, "lighting": None},
    "probe": {"resize": "squash", "probe_features": None, "probe_penalty": None},
    "resnet-a2": {"bce_threshold": None, "crop_fraction": None},
}


def recipe_of_study_version_1(name: str, today: Mapping[str, Any], run: Mapping[str, Any]) -> dict[str, Any]:
    """What the recipe `name` was in a study that did not record that, as the stored settings of its `run` show."""
    settings = dict(_RECIPES_OF_VERSION_1.get(name, today))
    for setting, value in _OTHER_VALUES.get(name, {}).items():
        if run.get(setting) == value:
            settings[setting] = value
    return {setting: value for setting, value in settings.items() if value is not None}
