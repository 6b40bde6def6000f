import io
import os
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import httpx
from PIL import Image


class Server(NamedTuple):
    address: str
    pid: int
    folder: Path  # its working folder, and that of its temporary files

    def request(self, method, route, **arguments):
        # The server speaks plain HTTP, and `verify` would load the system's certificates for every request.
        return httpx.request(method, self.address + route, trust_env=False, verify=False, timeout=120, **arguments)

    def predict(self, files, **arguments):
        return self.request("POST", "predict", files=[("files", file) for file in files], **arguments)


@contextmanager
def running(model, folder, *flags, program=(sys.executable, "-m", "visionmlp")):
    command = [*program, "serve", str(model), "--port", "0", *flags]
    environment = os.environ | {"TMPDIR": str(folder)}
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, cwd=folder, env=environment) as process:
        try:
            yield Server(process.stdout.readline().split()[2], process.pid, folder)
        finally:
            process.terminate()


def png(pixels):
    encoded = io.BytesIO()
    Image.fromarray(pixels).save(encoded, "PNG", compress_level=1)
    return encoded.getvalue()
