"""What a MODEL argument means: a run folder, a model folder, an export, or a repository of the Hugging Face Hub."""

import os
from pathlib import Path

from visionmlp.core.errors import UserError, first_line
from visionmlp.core.files import CALIBRATION_FILE, is_run_folder, read_json
from visionmlp.core.naming import command
from visionmlp.core.shipped import SHIPPED

CONFIG = "config.json"
WEIGHTS = "model.safetensors"
TIMM_WEIGHTS = "pytorch_model.bin"  # what `save_for_hf` writes by default, and only `import` reads
README = "README.md"
CHECKPOINT = "checkpoint.safetensors"
OUR_KEY = "visionmlp"  # in config.json
MEMBERS = "members"  # In an ensemble's model folder, this takes the place of the weights.
EXPORT_SUFFIX = ".onnx"
# In the folder that `calibrate` writes for an export, this takes the place of `model`.
CALIBRATED_EXPORT = "model.onnx"
_HUB = "hf-hub:"

ModelPath = str | os.PathLike[str]


def is_on_hub(model: ModelPath) -> bool:
    return os.fspath(model).startswith(_HUB)


def is_name(model: ModelPath) -> bool:
    """Whether it is on the Hub or in this package, and so no path."""
    return is_on_hub(model) or os.fspath(model) in SHIPPED


def is_export(model: ModelPath) -> bool:
    path = Path(model)
    return path.suffix.lower() == EXPORT_SUFFIX and not is_on_hub(model) and not path.expanduser().is_dir()


def calibrated_export_in(model: ModelPath) -> Path | None:
    folder = Path(model).expanduser()
    if (folder / CALIBRATION_FILE).is_file() and not (folder / "model").exists():
        return folder / CALIBRATED_EXPORT
    return None


def is_model(model: ModelPath) -> bool:
    path = Path(model).expanduser()
    is_model_folder = (path / WEIGHTS).is_file() or _is_ensemble(path)
    return is_name(model) or is_export(model) or is_run_folder(path) or is_model_folder


def is_weights_file(model: ModelPath) -> bool:
    """A plain file of tensors. Those of our own folders do not count, since a folder knows what was learnt."""
    path = Path(model).expanduser()
    config = path.parent / CONFIG
    if path.name in (CONFIG, WEIGHTS) and config.is_file() and OUR_KEY in read_json(config):
        return False
    return path.is_file() and not (is_export(model) or _is_checkpoint(path))


def _is_checkpoint(path: Path) -> bool:
    return path.name == CHECKPOINT and run_of(path.parent) is not None


def _is_ensemble(folder: Path) -> bool:
    return (folder / MEMBERS).is_dir() and (folder / CONFIG).is_file()


def run_of(model: ModelPath) -> Path | None:
    """The run folder that `model` is, or whose own model, member or fold it is."""
    path = Path(model).expanduser()
    if is_run_folder(path):
        return path
    path = path.resolve()
    for place in ("model", f"model/{MEMBERS}/*", "folds/*/model"):
        if path.match(place):
            run = path.parents[place.count("/")]
            if is_run_folder(run):
                return run
    return None


def find_model_folder(model: ModelPath) -> Path:
    if os.fspath(model) in SHIPPED:
        return SHIPPED[os.fspath(model)]
    path = _download(os.fspath(model)) if is_on_hub(model) else Path(model).expanduser()
    if not path.exists():
        raise UserError(f"{path} does not exist. Give a run folder, a model folder or {_HUB}OWNER/NAME.")
    if not path.is_dir():
        if (path.name in (CONFIG, WEIGHTS) and (path.parent / CONFIG).is_file()) or _is_checkpoint(path):
            raise UserError(f"{path} is a file. Give the folder that holds it, {path.parent}.")
        raise UserError(
            f"{path} is a file, not a run or model folder. If it is a checkpoint of timm's train.py or of a model's "
            f"authors, `{command('import')}` converts it."
        )
    if export := calibrated_export_in(path):
        raise UserError(f"{path} holds an export, {export.name}, and this needs a run or model folder.")
    if is_run_folder(path):
        if not (path / "model").is_dir():
            raise UserError(
                f"The run {path} has saved no model yet. Continue it: {command('train', out=path, resume=True)}"
            )
        path /= "model"
    if _is_ensemble(path):
        return path
    if (path / TIMM_WEIGHTS).is_file() and not (path / WEIGHTS).exists():
        raise UserError(f"{path} was not written by visionmlp. If it is timm's, `{command('import')}` converts it.")
    for name in (CONFIG, WEIGHTS):
        if not (path / name).is_file():
            shown = model if is_on_hub(model) else path
            raise UserError(f"{shown} is not a whole model folder: it has no {name}. Give a run or model folder.")
    return path


def _download(model: str) -> Path:
    """Only the files of a model folder are fetched, into the Hub's own cache."""
    from huggingface_hub import snapshot_download

    repository, _, revision = model.removeprefix(_HUB).replace(os.sep, "/").partition("@")
    files = [CONFIG, WEIGHTS, f"{MEMBERS}/*/{CONFIG}", f"{MEMBERS}/*/{WEIGHTS}"]
    try:
        return Path(snapshot_download(repository, revision=revision or None, allow_patterns=files))
    except Exception as error:  # The Hub's client raises its own errors, and those of its HTTP library.
        raise UserError(
            f"Cannot fetch {model}: {first_line(error)}. Check the name ({_HUB}OWNER/NAME, with @REVISION if you "
            "like) and the connection. A private repository needs `hf auth login`."
        ) from error
