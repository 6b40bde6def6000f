"""Opens the model and the socket, and runs the server."""

import asyncio
import ipaddress
import os
import socket
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import suppress
from dataclasses import replace
from importlib import import_module
from typing import TYPE_CHECKING

from visionmlp.config.commands import ServeOptions
from visionmlp.core.errors import UserError
from visionmlp.core.naming import option
from visionmlp.core.terminal import log
from visionmlp.inference.loading import Model, as_classifier

if TYPE_CHECKING:
    import uvicorn

_SHORTEST_TOKEN = 8
_SECONDS_TO_FINISH = 5


def run_server(model: Model, options: ServeOptions) -> None:
    for package in ("starlette", "uvicorn", "python_multipart"):
        try:
            import_module(package)
        except ImportError as error:
            raise UserError(f"The server needs {package}. Run: pip install 'visionmlp[serve]'") from error
    import uvicorn

    from visionmlp.serving.app import create_app

    family, address = _resolved(options)
    is_loopback = ipaddress.ip_address(address[0]).is_loopback
    token = _token(options, is_loopback)
    classifier = as_classifier(model, options.device, options.img_size, options.backend)
    classifier = replace(classifier, card=classifier.card.described_by(options))
    app = create_app(classifier, token, hosts=[options.host, address[0]])
    try:
        listener = socket.create_server(address, family=family)
    except OSError as error:
        place = f"{options.host}, port {options.port}"
        raise UserError(
            f"Cannot listen on {place}: {os.strerror(error.errno or 0)}. Try another {option('port')}."
        ) from error
    with listener:
        host = f"[{options.host}]" if ":" in options.host else options.host
        if not is_loopback:
            log.warning("Images and the token cross the network unencrypted, unless a proxy in front adds HTTPS.")
        print(f"Serving at http://{host}:{listener.getsockname()[1]}/ (Ctrl+C stops it)", flush=True)
        settings = uvicorn.Config(
            app, log_level="error", ws="none", server_header=False, timeout_graceful_shutdown=_SECONDS_TO_FINISH
        )
        with suppress(KeyboardInterrupt):
            _run_until_interrupted(uvicorn.Server(settings), listener)


def _run_until_interrupted(server: "uvicorn.Server", listener: socket.socket) -> None:
    if not _has_event_loop():
        server.run([listener])
        return
    # A notebook's thread already runs an event loop, and a thread cannot run two.
    with ThreadPoolExecutor(1) as thread:
        serving = thread.submit(server.run, [listener])
        try:
            while not serving.done():
                wait([serving], timeout=0.2)  # On Windows, a wait without a timeout cannot be interrupted.
            serving.result()
        finally:
            server.should_exit = True


def _has_event_loop() -> bool:
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        return False
    return True


def _resolved(options: ServeOptions) -> tuple[socket.AddressFamily, tuple[str, int]]:
    try:
        found = socket.getaddrinfo(options.host, options.port, type=socket.SOCK_STREAM)
    except (OSError, UnicodeError) as error:
        raise UserError(f"{option('host', options.host)} is not an address of this machine.") from error
    family, *_, address = min(found, key=lambda one: one[0] != socket.AF_INET)
    return family, (str(address[0]), options.port)


def _token(options: ServeOptions, is_loopback: bool) -> str | None:
    token = options.token or os.environ.get("VISIONMLP_TOKEN") or None
    if token is None and not is_loopback:
        raise UserError(
            f"On {options.host}, other machines could reach the server, so it needs a token. Put a long random one in "
            f"the variable VISIONMLP_TOKEN, or give {option('token')}."
        )
    if token and (len(token) < _SHORTEST_TOKEN or not token.isascii() or not token.isprintable() or " " in token):
        raise UserError(
            f"A token needs at least {_SHORTEST_TOKEN} characters: ASCII letters, digits or signs, and no space."
        )
    return token
