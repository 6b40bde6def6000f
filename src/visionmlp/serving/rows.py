"""The answer for each uploaded file, and what the page shows beside it to someone who does not program."""

import hashlib
import re
from collections.abc import Sequence
from typing import Any

import numpy as np
from starlette.datastructures import UploadFile

from visionmlp.core import limits
from visionmlp.images import UnreadableImage, decode
from visionmlp.images.decoding import OpenFile
from visionmlp.images.rendering import data_url
from visionmlp.inference import Classifier
from visionmlp.inference.classifier import DECIMALS, Input
from visionmlp.tasks.grounds import grounds_for
from visionmlp.version import __version__

_THUMBNAIL_SIDE = 128
_ASK = "ask whoever runs this page"
# By a part of the decoder's own message, which is written for someone with a terminal.
_PLAIN_WORDS = {
    "cut short": "This file is damaged or cut short. Copy or export it again.",
    "is empty": "This file is empty. Copy or export it again.",
    "not JPEG": "This file is not a picture that can be opened. Give a JPEG, PNG, TIFF or DICOM file.",
    "HEIC": "This photo is in the iPhone's format, HEIC, which cannot be opened here. Export it as JPEG.",
    "no pixels": "There is no picture in this file. If there should be, copy or export it again.",
    "pages or frames": "This file holds several pictures. Save the one that you mean as a file of its own.",
    "archive": "This is a packed folder. Unpack it, and give the pictures inside.",
    "pip install": f"This server is not set up for files of this kind: {_ASK}.",
}
_START_OF_DETAILS = re.compile(r";| \(|\. |, and (?:--|\w+=)")


def answers_for(classifier: Classifier, uploads: Sequence[UploadFile], for_page: bool) -> list[dict[str, Any]]:
    """One for each file, in order. One that cannot be read gets its error, and spoils no other."""
    answers: list[dict[str, Any]] = []
    size = classifier.default_batch_size
    for start in range(0, len(uploads), size):
        readable, inputs = [], []
        for upload in uploads[start : start + size]:
            answer = dict.fromkeys(("id", "prediction", "probabilities", "unfamiliar", "note", "error"))
            answer["id"] = upload.filename or ""
            answers.append(answer)
            try:
                model_input, remarks = _input_for(classifier, upload, for_page)
            except UnreadableImage as error:
                answer["error"] = _in_plain_words(error.cause) if for_page else f"Cannot read it: {error.cause}."
                continue
            answer.update(remarks)
            readable.append(answer)
            inputs.append(model_input)
        if not inputs:
            continue
        for answer, one in zip(readable, classifier.predict_inputs([""] * len(inputs), inputs), strict=True):
            probabilities = {name: round(value, DECIMALS) for name, value in one.probabilities.items()}
            answer.update(prediction=one.prediction, probabilities=probabilities, unfamiliar=one.unfamiliar)
            if for_page:
                grounds = grounds_for(one.probabilities, classifier.calibration)
                answer["grounds"] = [ground._asdict() | {"text": ground.text} for ground in grounds]
    return answers


def _input_for(classifier: Classifier, upload: UploadFile, for_page: bool) -> tuple[Input, dict[str, str]]:
    if (upload.size or 0) > limits.MAX_UPLOAD_BYTES:
        raise UnreadableImage(f"it is larger than the limit of {limits.MAX_UPLOAD_BYTES // limits.MIB} MiB")
    file = OpenFile(upload.file, upload.filename or "")
    inputs, remarks = [], {}
    for part in classifier.parts:
        steps = part.preprocessing
        image = decode(file, steps.needed_side, steps.frame)
        levels = steps.levels(image)
        inputs.append(steps.resized(levels))
        if image.pages > 1 and steps.frame is None:
            remarks["note"] = f"It has {image.pages} pages or frames. Only the first is used."
    if for_page:  # A browser cannot show DICOM or TIFF itself.
        stride = max(1, min(levels.shape[:2]) // (2 * _THUMBNAIL_SIDE))
        remarks["thumbnail"] = data_url(steps.for_eye(levels[::stride, ::stride]), _THUMBNAIL_SIDE, "jpeg")
    return Input(inputs, image.full_shape), remarks


def _in_plain_words(cause: str) -> str:
    for part, words in _PLAIN_WORDS.items():
        if part in cause:
            return words
    return f"This file cannot be used: {_START_OF_DETAILS.split(cause)[0]}. Give another, or {_ASK}."


def identity_of(classifier: Classifier) -> str:
    """The same after a restart, unless the answers would differ. One picture's logits stand for the weights."""
    known = [__version__, repr(classifier.card.model_dump(exclude={"title", "instructions"}))]
    for part in classifier.parts:
        steps = part.preprocessing
        pixels = np.random.default_rng(0).integers(256, size=(1, *steps.size, steps.channels)).astype(steps.dtype)
        known += [f"{logit:.3g}" for logit in part.logits(pixels)[0]]
    return hashlib.sha256(" ".join(known).encode()).hexdigest()[:16]
