"""Importing OpenVINO with its telemetry off.

A plain `import openvino` sends an event to Google Analytics, and keeps a client id and a count in the home folder.
Where it cannot import openvino_telemetry, it uses a stand-in of its own that does nothing. So that package is hidden
for the time of the import. OpenVINO's own ways to opt out either write to the user's settings or need a recent release.
"""

import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from typing import Any

from visionmlp.core.errors import UserError

_importing = threading.Lock()


def import_openvino() -> Any:
    """The module. Nothing else in visionmlp may import it."""
    try:
        with _importing, _hidden("openvino_telemetry"):
            return import_module("openvino")
    except ImportError as error:
        raise UserError(f"OpenVINO cannot be imported ({error}). Run: pip install 'visionmlp[openvino]'") from error


@contextmanager
def _hidden(package: str) -> Iterator[None]:
    modules: dict[str, Any] = sys.modules
    was_listed, before = package in modules, modules.get(package)
    modules[package] = None  # Python then raises ImportError for it.
    try:
        yield
    finally:
        if was_listed:
            modules[package] = before
        else:
            del modules[package]
