"""Compiles the core into the wheel. Without a working C compiler, the wheel is built without it."""

import runpy
import subprocess
import sysconfig
import tempfile
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

PACKAGE = "visionmlp/speed/kernels"


class CoreHook(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        package = Path(self.root, "src", PACKAGE)
        build_all = runpy.run_path(str(package / "building.py"))["build_all"]
        self.temporary = tempfile.TemporaryDirectory()
        is_editable = version == "editable"
        try:
            libraries = build_all(package if is_editable else Path(self.temporary.name))
        except (OSError, subprocess.CalledProcessError) as error:
            self.app.display_warning(f"The compiled core was not built, so the PyTorch modules will run: {error}")
            return
        if not is_editable:
            build_data["force_include"].update({str(library): f"{PACKAGE}/{library.name}" for library in libraries})
            # The core uses nothing of Python's, so the wheel suits every version on this platform.
            build_data["tag"] = "py3-none-" + sysconfig.get_platform().replace("-", "_").replace(".", "_")
            build_data["pure_python"] = False

    def finalize(self, version: str, build_data: dict[str, Any], artifact_path: str) -> None:
        self.temporary.cleanup()
