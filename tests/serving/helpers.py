import io
import os
import socket
import subprocess
import sys
import threading
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import httpx
import uvicorn
from PIL import Image

import visionmlp
from visionmlp.serving.app import create_app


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


@contextmanager
def running_here(model, port=0):
    """In a thread, which saves starting Python. Gives its port."""
    server = uvicorn.Server(uvicorn.Config(create_app(visionmlp.load(model)), log_config=None, ws="none"))
    with socket.create_server(("127.0.0.1", port)) as listener:
        thread = threading.Thread(target=server.run, args=([listener],))
        thread.start()
        try:
            yield listener.getsockname()[1]
        finally:
            server.should_exit = True
            thread.join()


def png(pixels):
    encoded = io.BytesIO()
    Image.fromarray(pixels).save(encoded, "PNG", compress_level=1)
    return encoded.getvalue()
