"""The routes: the page with its two files, and POST /predict."""

import asyncio
import json
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from importlib.resources import files
from typing import Any

from jinja2 import Environment, StrictUndefined
from starlette.applications import Starlette
from starlette.datastructures import UploadFile
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route
from starlette.types import ASGIApp

from visionmlp.artifacts.describing import NOTICE, input_text
from visionmlp.core import limits
from visionmlp.core.errors import UserError
from visionmlp.images import UnreadableImage, decode
from visionmlp.images.decoding import OpenFile
from visionmlp.inference import Classifier
from visionmlp.inference.predictor import DECIMALS
from visionmlp.serving.guard import Guard, refusal
from visionmlp.serving.uploads import check_headers, files_in, read_form

_UPLOADS_AT_ONCE = 4
_PAGE = files("visionmlp.serving") / "page"


def create_app(classifier: Classifier, token: str | None = None, hosts: Sequence[str] | None = ()) -> ASGIApp:
    turns = asyncio.Semaphore(_UPLOADS_AT_ONCE)
    # One thread decodes and classifies, so that memory holds one full-size image, however many callers there are.
    worker = ThreadPoolExecutor(1)
    rule = classifier.calibration.rule()
    about = {"task": classifier.task.name, "classes": list(classifier.classes), "rule": rule, "notice": NOTICE}

    async def predict(request: Request) -> Response:
        check_headers(request)
        async with turns:
            form = await read_form(request)
            try:
                answers = await asyncio.wrap_future(worker.submit(_answers, classifier, files_in(form)))
            finally:
                await form.close()
        # json escapes what is not ASCII, so even a name that is not valid Unicode comes back.
        return Response(json.dumps(about | {"predictions": answers}), media_type="application/json")

    async def refuse(_: Request, error: Any) -> Response:
        if isinstance(error, HTTPException):
            return refusal(error.status_code, error.detail, dict(error.headers or {}))
        return refusal(500, "The model failed on these images. Run `visionmlp predict` on them to see why.")

    routes = [
        _fixed("/", _page(classifier, about), "text/html"),
        _fixed("/page.js", (_PAGE / "page.js").read_text("utf-8"), "text/javascript"),
        _fixed("/page.css", (_PAGE / "page.css").read_text("utf-8"), "text/css"),
        Route("/predict", predict, methods=["POST"]),
    ]
    return Guard(Starlette(routes=routes, exception_handlers={HTTPException: refuse, UserError: refuse}), token, hosts)


def _fixed(path: str, text: str, kind: str) -> Route:
    async def answer(_: Request) -> Response:
        return Response(text.encode("utf-8", "backslashreplace"), media_type=kind)

    return Route(path, answer)


def _page(classifier: Classifier, about: dict[str, Any]) -> str:
    template = Environment(autoescape=True, undefined=StrictUndefined).from_string(
        (_PAGE / "page.html").read_text("utf-8")
    )
    settings = {
        "task": about["task"],
        "classes": list(classifier.task.probability_classes),
        "positives": list(classifier.calibration.positives),
        "columns": classifier.columns,
        "largestFile": limits.MAX_UPLOAD_BYTES,
    }
    card = classifier.card
    return template.render(
        about, input=input_text(card), is_checked=card.checks_familiarity, settings=json.dumps(settings)
    )


def _answers(classifier: Classifier, uploads: Sequence[UploadFile]) -> list[dict[str, Any]]:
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
                model_input, answer["note"] = _input_for(classifier, upload)
            except UnreadableImage as error:
                answer["error"] = f"Cannot read it: {error.cause}."
                continue
            readable.append(answer)
            inputs.append(model_input)
        if inputs:
            for answer, one in zip(readable, classifier.predict_inputs([""] * len(inputs), inputs), strict=True):
                probabilities = {name: round(value, DECIMALS) for name, value in one.probabilities.items()}
                answer.update(prediction=one.prediction, probabilities=probabilities, unfamiliar=one.unfamiliar)
    return answers


def _input_for(classifier: Classifier, upload: UploadFile) -> tuple[Any, str | None]:
    if (upload.size or 0) > limits.MAX_UPLOAD_BYTES:
        raise UnreadableImage(f"it is larger than the limit of {limits.MAX_UPLOAD_BYTES // limits.MIB} MiB")
    file = OpenFile(upload.file, upload.filename or "")
    inputs, frames = [], 1
    for part in classifier.parts:
        steps = part.preprocessing
        image = decode(file, steps.needed_side)
        inputs.append(steps.resized(steps.levels(image)))
        frames = image.frames
    note = f"It has {frames} pages or frames. Only the first is used." if frames > 1 else None
    return inputs if len(inputs) > 1 else inputs[0], note
