"""The web application: the page, POST /predict, the limits on uploads, and who may talk to it."""

import asyncio
import base64
import hmac
import json
import time
from collections.abc import AsyncGenerator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from importlib.resources import files
from typing import Any

from jinja2 import Environment, StrictUndefined
from starlette.applications import Starlette
from starlette.datastructures import FormData, Headers, UploadFile
from starlette.exceptions import HTTPException
from starlette.formparsers import MultiPartException, MultiPartParser
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from visionmlp.artifacts.describing import NOTICE, input_text
from visionmlp.core import limits
from visionmlp.core.errors import UserError
from visionmlp.inference import Classifier
from visionmlp.serving.rows import answers_for, identity_of

_UPLOADS_AT_ONCE = 4
_PAGE = files("visionmlp.serving") / "page"
# An upload holds up others. It may fall so many seconds behind the least rate, and has a deadline however fast it is.
_LEAST_BYTES_A_SECOND = 16 * 1024
_SECONDS_BEHIND = 20
_SECONDS_IN_ALL = 600
_SECONDS_AFTER_WAITING = 3
_HOW = "Send multipart/form-data, with each image as a file in the field `files`."
_TOO_LARGE = f"A request may hold {limits.MAX_REQUEST_BYTES // limits.MIB} MiB. Send the files in several."
_TOO_SLOW = "The upload stopped, or was too slow. Send fewer files at a time, or use a faster connection."
# In this header the page names the model that it was loaded with, so that no table mixes the answers of two.
_PAGES_MODEL = "visionmlp-model"
_LOOPBACK_NAMES = ("localhost", "127.0.0.1", "::1")
_HEADERS = {
    "content-security-policy": "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; "
    "img-src data:; base-uri 'none'; form-action 'none'; frame-ancestors 'none'",
    "x-content-type-options": "nosniff",
    "cache-control": "no-store",
}


def create_app(classifier: Classifier, token: str | None = None, hosts: Sequence[str] = ()) -> ASGIApp:
    turns = asyncio.Semaphore(_UPLOADS_AT_ONCE)
    # One thread decodes and classifies, so that memory holds one full-size image, however many callers there are.
    worker = ThreadPoolExecutor(1)
    rule, identity = classifier.calibration.rule(), worker.submit(identity_of, classifier).result()
    about = {"task": classifier.task.name, "classes": list(classifier.classes), "rule": rule, "notice": NOTICE}

    async def predict(request: Request) -> Response:
        # What the headers give away is refused before the request waits for its turn.
        length = request.headers.get("content-length", "")
        if length.isdecimal() and int(length) > limits.MAX_REQUEST_BYTES:
            raise HTTPException(413, _TOO_LARGE)
        if not request.headers.get("content-type", "").lower().startswith("multipart/form-data"):
            raise HTTPException(400, _HOW)
        arrival = time.monotonic()
        async with turns:
            form = await _read_form(request, arrival)
            try:
                # Only now, since a browser that is still sending would take a refusal for a broken connection.
                if request.headers.get(_PAGES_MODEL, identity) != identity:
                    raise HTTPException(409, "The model has changed.")
                work = worker.submit(answers_for, classifier, _files_in(form), _PAGES_MODEL in request.headers)
                answers = await asyncio.wrap_future(work)
            finally:
                await form.close()
        # json escapes what is not ASCII, so even a name that is not valid Unicode comes back.
        return Response(json.dumps(about | {"predictions": answers}), media_type="application/json")

    async def refuse(_: Request, error: Any) -> Response:
        if isinstance(error, HTTPException):
            return refusal(error.status_code, error.detail, dict(error.headers or {}))
        return refusal(500, "The model failed on these images. Run `visionmlp predict` on them to see why.")

    routes = [
        _fixed("/", _page(classifier, about, identity), "text/html"),
        _fixed("/page.js", (_PAGE / "page.js").read_text("utf-8"), "text/javascript"),
        _fixed("/page.css", (_PAGE / "page.css").read_text("utf-8"), "text/css"),
        Route("/predict", predict, methods=["POST"]),
    ]
    return _Guard(Starlette(routes=routes, exception_handlers={HTTPException: refuse, UserError: refuse}), token, hosts)


def _fixed(path: str, text: str, kind: str) -> Route:
    async def answer(_: Request) -> Response:
        return Response(text.encode("utf-8", "backslashreplace"), media_type=kind)

    return Route(path, answer)


def _page(classifier: Classifier, about: dict[str, Any], identity: str) -> str:
    template = Environment(autoescape=True, undefined=StrictUndefined).from_string(
        (_PAGE / "page.html").read_text("utf-8")
    )
    settings = {
        "classes": list(classifier.task.probability_classes),
        "model": identity,
        "columns": classifier.columns,
        "largestFile": limits.MAX_UPLOAD_BYTES,
    }
    card, task = classifier.card, classifier.task
    return template.render(about, task=task, card=card, input=input_text(card), settings=json.dumps(settings))


class _Parser(MultiPartParser):
    # A larger file waits in a temporary file, which has no name and is gone when it is closed.
    spool_max_size = 64 * 1024
    has_ended = False

    def on_end(self) -> None:
        """Called at the closing boundary. Starlette does not miss that, and would drop the last file."""
        self.has_ended = True


async def _read_form(request: Request, arrival: float) -> FormData:
    """The caller closes it."""
    failure = None

    async def limited() -> AsyncGenerator[bytes]:
        nonlocal failure
        chunks, size, start = request.stream(), 0, time.monotonic()
        # The wait for a turn counts, or a queue of stalled uploads would each hold theirs for the full time.
        deadline = max(arrival + _SECONDS_BEHIND, start + _SECONDS_AFTER_WAITING)
        try:
            while chunk := await asyncio.wait_for(anext(chunks, b""), deadline - time.monotonic()):
                size += len(chunk)
                if size > limits.MAX_REQUEST_BYTES:
                    failure = HTTPException(413, _TOO_LARGE)
                    break
                yield chunk
                earned = deadline + len(chunk) / _LEAST_BYTES_A_SECOND
                deadline = min(earned, time.monotonic() + _SECONDS_BEHIND, start + _SECONDS_IN_ALL)
        except (TimeoutError, ClientDisconnect):
            failure = HTTPException(408, _TOO_SLOW, {"connection": "close"})
        if not (failure or parser.has_ended):
            failure = HTTPException(400, f"The request ends before its closing boundary. {_HOW}")
        if failure:
            raise MultiPartException(failure.detail)  # On this error the parser closes its files.

    parser = _Parser(request.headers, limited(), max_files=limits.MAX_REQUEST_FILES, max_fields=10)
    try:
        return await parser.parse()
    except (MultiPartException, ValueError) as error:
        if failure is None and "Too many files" in str(error):
            failure = HTTPException(413, f"A request may hold {limits.MAX_REQUEST_FILES} files. Send them in several.")
        raise failure or HTTPException(400, f"The request cannot be read. {_HOW}") from error


def _files_in(form: FormData) -> list[UploadFile]:
    """Anything else is refused, so that no image is passed over for being in another field."""
    uploads = [part for part in form.getlist("files") if isinstance(part, UploadFile)]
    if not uploads or any(isinstance(part, UploadFile) != (name == "files") for name, part in form.multi_items()):
        raise HTTPException(400, _HOW)
    return uploads


def refusal(status: int, message: str, headers: dict[str, str] | None = None) -> JSONResponse:
    return JSONResponse({"error": message}, status, headers)


class _Guard:
    """Any web page that the server's user has open can send requests to this machine, so each is checked.

    Without a token the server is on loopback, and `hosts` are its names. With one any name will do, such as a proxy's.
    """

    def __init__(self, app: ASGIApp, token: str | None, hosts: Sequence[str]) -> None:
        self.app, self.token = app, token
        self.hosts = {name.lower() for name in (*hosts, *_LOOPBACK_NAMES)}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                message["headers"] = [*message["headers"], *Headers(_HEADERS).raw]
            await send(message)

        refused = scope["type"] == "http" and self._refusal(Headers(scope=scope))
        await (refused or self.app)(scope, receive, send_with_headers)

    def _refusal(self, headers: Headers) -> JSONResponse | None:
        host = headers.get("host", "").lower()
        name = host if host.endswith("]") else host.rsplit(":", 1)[0]
        # Another site can point its own name at this machine, and its pages would then count as ours.
        if not self.token and name.strip("[]") not in self.hosts:
            return refusal(403, "This server answers to localhost alone. For a proxy, start it with VISIONMLP_TOKEN.")
        if _is_from_another_site(headers, host):
            return refusal(403, "This server takes no requests from other sites' pages.")
        if self.token and not hmac.compare_digest(_token_in(headers), self.token.encode()):
            message = "Give the token: in a browser as the password, with any user name; or as `Authorization: Bearer`."
            return refusal(401, message, {"www-authenticate": 'Basic realm="Give the token as the password"'})
        return None


def _is_from_another_site(headers: Headers, host: str) -> bool:
    """A proxy may change the host, or drop its port. So the browser's own verdict comes first: no page can set it."""
    if "origin" not in headers:
        return False
    if "sec-fetch-site" in headers:
        return headers["sec-fetch-site"] != "same-origin"
    origin = headers["origin"].lower().partition("://")[2]
    return host not in (origin, origin.rsplit(":", 1)[0])


def _token_in(headers: Headers) -> bytes:
    scheme, _, value = headers.get("authorization", "").partition(" ")
    if scheme.lower() == "basic":
        with suppress(ValueError):
            return base64.b64decode(value).partition(b":")[2]
    if scheme.lower() == "bearer":
        return value.strip().encode()
    return b""
