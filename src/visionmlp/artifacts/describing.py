"""A model's record in sentences, for its README and for the report's methods."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any, Protocol

from visionmlp.artifacts.model_card import Member
from visionmlp.core.errors import counted
from visionmlp.core.intensity import AS_IS, OWN_RANGE
from visionmlp.core.task_names import CLASSIFICATION, MULTILABEL, REGRESSION
from visionmlp.images import Preprocessing
from visionmlp.tasks import Calibration

NOTICE = "For research only. This is not a medical device, and not for diagnosis or treatment."
OUTPUT_WORDS = {
    CLASSIFICATION: "Classes",
    MULTILABEL: "Labels, of which an image may have several",
    REGRESSION: "Target",
}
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
    "noise": "noise",
    "erasing": "random erasing",
    "mixup": "mixup",
    "cutmix": "CutMix",
}
_OPTIMISERS = {"adamw": "AdamW", "adam": "Adam", "sgd": "SGD", "lamb": "LAMB", "muon": "Muon", "nmuon": "Muon"}


class Described(Protocol):
    """A model card, or what metrics.json keeps of one."""

    @property
    def preprocessing(self) -> Any: ...
    @property
    def members(self) -> Sequence[Member]: ...
    @property
    def calibration(self) -> Calibration: ...
    @property
    def training(self) -> Any: ...
    @property
    def calibrated(self) -> Any: ...


def input_text(model: Described) -> str:
    inputs = []
    for steps in dict.fromkeys([member.preprocessing for member in model.members] or [model.preprocessing]):
        height, width = steps.size
        inputs.append(
            f"{_pictures_text(steps)}, {_RESIZING[steps.resize]} {height}×{width} px and "
            f"{_STANDARDISING[steps.standardize]}"
        )
    return "; or ".join(inputs)


def _pictures_text(steps: Preprocessing) -> str:
    text = f"{'grey' if steps.channels == 1 else 'colour'} images"
    if steps.source_bands:
        text = f"images of {counted(steps.source_bands, 'band')}"
    if steps.bands:
        text += f" (it uses {', '.join(map(str, steps.bands))})"
    if steps.high_depth == AS_IS:
        return f"{text} with their values as they are"
    return text if steps.high_depth == OWN_RANGE else f"{text} in the window {steps.high_depth.replace(':', ' to ')}"


def members_text(members: Sequence[Member]) -> str:
    kinds: Counter[str] = Counter()
    for member in members:
        height, width = member.preprocessing.size
        flips = ", with its mirror image" if member.test_flips else ""
        kinds[f"{member.architecture} on an image of {height}×{width} px{flips}"] += 1
    return "; ".join(f"{count} × {kind}" for kind, count in kinds.items())


def training_text(model: Described) -> str:
    """Whatever a release has stored is told as far as it goes."""
    training = _section(model.training)
    sentences = []
    if model.members:
        sentences.append(
            f"It is an ensemble of {counted(len(model.members), 'network')}: {members_text(model.members)}."
        )
    if _section(training.get("images")):
        sentences += _training_sentences(training)
    elif not model.members:
        sentences.append("The model holds no record of its training.")
    return " ".join([*sentences, calibration_sentence(model)])


def _training_sentences(training: dict[str, Any]) -> Iterator[str]:
    images, recipe = _section(training["images"]), _section(training.get("recipe"))
    start = f" from {training['started_from']}" if training.get("started_from") else ""
    if training.get("folds"):
        yield f"It was trained{start} in {training['folds']} folds of {images.get('in_folds')} images."
    else:
        yield f"It was trained{start} on {images.get('train')} images, with {images.get('val')} others for validation."
    if images.get("test"):
        yield f"{images['test']} further images were held out for testing."
    if recipe.get("fine_tune") == "probe":
        yield "The network stayed frozen, and a penalised linear model was fitted on its features."
        return
    if recipe.get("optimizer"):
        length = f"{recipe['epochs']} epochs" if recipe.get("epochs") else f"{recipe.get('time')} seconds"
        balance = ", and drew every class equally often" if recipe.get("balance") else ""
        optimiser = _OPTIMISERS.get(recipe["optimizer"], recipe["optimizer"])
        yield (
            f"Training ran for {length} with {optimiser}, at a peak learning rate of {recipe.get('lr')} and a batch "
            f"size of {recipe.get('batch_size')}{balance}."
        )
    if used := [words for name, words in _AUGMENTATIONS.items() if recipe.get(name)]:
        yield f"The images were augmented by {', '.join(used)}."
    if recipe.get("keep_last"):
        yield "The last epoch's weights were kept."
    elif score := recipe.get("select_by"):
        score = str(score).replace("auroc", "AUROC").replace("mae", "MAE").replace("rmse", "RMSE").replace("_", " ")
        yield f"The weights with the best validation {score} were kept (epoch {training.get('epoch')})."


def calibration_sentence(model: Described) -> str:
    calibration, local = model.calibration, _section(model.calibrated)
    settings = local or _section(_section(model.training).get("recipe"))
    aims = [
        f"a {name} of {settings[name]:.1%}"
        for name in ("sensitivity", "specificity")
        if isinstance(settings.get(name), float)
    ]
    threshold = ""
    if calibration.has_threshold:
        threshold = f", and the threshold set for {aims[0] if aims else 'the greatest sensitivity plus specificity'},"
    if local:
        cases = counted(calibration.validation_images, "local image")
        return f"With the weights unchanged, a slope and intercept were then fitted{threshold} on {cases}."
    if calibration.task == REGRESSION:
        return "Its output is scaled by the mean and standard deviation of the training labels."
    if calibration.validation_images:
        kind = "out-of-fold prediction" if _section(model.training).get("folds") else "validation image"
        images = counted(calibration.validation_images, kind)
        return f"The temperature ({calibration.temperature:.3g}) was fitted{threshold} on {images}."
    if model.members:
        return "Its members keep the calibration that they had, and the ensemble as a whole was not calibrated."
    return "Its probabilities were not calibrated." if calibration.temperature == 1 else "Its temperature is fixed."


def _section(value: Any) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}
