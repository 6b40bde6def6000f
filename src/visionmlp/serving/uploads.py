"""The files of one request, within the limits."""

import asyncio
from collections.abc import AsyncGenerator

from starlette.datastructures import FormData, UploadFile
from starlette.exceptions import HTTPException
from starlette.formparsers import MultiPartException, MultiPartParser
from starlette.requests import ClientDisconnect, Request

from visionmlp.core import limits

_SECONDS_OF_SILENCE = 30
_HOW = "Send multipart/form-data, with each image as a file in the field `files`."
_TOO_LARGE = f"A request may hold {limits.MAX_REQUEST_BYTES // limits.MIB} MiB. Send the files in several."


class _Parser(MultiPartParser):
    # A larger file waits in a temporary file, which has no name and is gone when it is closed.
    spool_max_size = 64 * 1024


def check_headers(request: Request) -> None:
    """What can be refused before the request waits for its turn."""
    length = request.headers.get("content-length", "")
    if length.isdecimal() and int(length) > limits.MAX_REQUEST_BYTES:
        raise HTTPException(413, _TOO_LARGE)
    if not request.headers.get("content-type", "").lower().startswith("multipart/form-data"):
        raise HTTPException(400, _HOW)


async def read_form(request: Request) -> FormData:
    """The caller closes it."""
    failure = None

    async def limited() -> AsyncGenerator[bytes]:
        nonlocal failure
        chunks, size = request.stream(), 0
        try:
            while chunk := await asyncio.wait_for(anext(chunks, b""), _SECONDS_OF_SILENCE):
                size += len(chunk)
                if size > limits.MAX_REQUEST_BYTES:
                    failure = HTTPException(413, _TOO_LARGE)
                    break
                yield chunk
        except (TimeoutError, ClientDisconnect):
            failure = HTTPException(408, "The upload stopped before its end.")
        if failure:
            raise MultiPartException(failure.detail)  # On this error the parser closes its files.

    try:
        return await _Parser(request.headers, limited(), max_files=limits.MAX_REQUEST_FILES, max_fields=10).parse()
    except (MultiPartException, ValueError) as error:
        if failure is None and "Too many files" in str(error):
            failure = HTTPException(413, f"A request may hold {limits.MAX_REQUEST_FILES} files. Send them in several.")
        raise failure or HTTPException(400, f"The request cannot be read. {_HOW}") from error


def files_in(form: FormData) -> list[UploadFile]:
    """Anything else is refused, so that no image is passed over for being in another field."""
    parts = form.multi_items()
    files = [part for name, part in parts if name == "files" and isinstance(part, UploadFile)]
    if not files or len(files) < sum(name == "files" or isinstance(part, UploadFile) for name, part in parts):
        raise HTTPException(400, _HOW)
    return files
