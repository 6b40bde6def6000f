import http.client
import os
import socket
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from importlib.metadata import packages_distributions, requires
from pathlib import Path

import psutil
import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

import visionmlp
from tests.inference.helpers import noise, stripes
from tests.serving.helpers import png, running
from visionmlp.core import limits

ROOT = Path(__file__).parents[2]
ONE = [("a.png", png(noise(0)))]


def test_the_answers_are_those_of_predict_and_a_bad_file_spoils_no_other(server, model):
    files = [("a.png", png(noise(1))), ("cut.png", png(noise(2))[:99]), ("a.png", png(stripes())), ("empty", b"")]
    content = server.predict(files).json()
    assert (content["rule"], "research only" in content["notice"]) == ("the class with the largest probability", True)
    good, cut, strange, empty = content["predictions"]
    for answer, expected in zip((good, strange), visionmlp.predict(model, [noise(1), stripes()]), strict=True):
        assert answer["probabilities"] == pytest.approx(expected.probabilities, abs=1e-5)
        assert (answer["prediction"], answer["unfamiliar"], answer["error"]) == (
            expected.prediction,
            expected.unfamiliar,
            None,
        )
    assert (cut["id"], cut["prediction"], "cut short" in cut["error"], "is empty" in empty["error"]) == (
        "cut.png",
        None,
        True,
        True,
    )


def test_every_real_format_is_read_as_from_a_path(server, model, shared):
    paths = [path for kind in ("dicom", "images") for path in sorted((shared / "data/formats" / kind).iterdir())]
    answers = server.predict([(path.name, path.read_bytes()) for path in paths]).json()["predictions"]
    expected = {Path(one.id).name: one for one in visionmlp.predict(model, paths, skip_unreadable=True)}
    assert {answer["id"] for answer in answers if not answer["error"]} == set(expected)
    for answer in answers:
        assert answer["error"] or answer["probabilities"] == pytest.approx(
            expected[answer["id"]].probabilities, abs=1e-4
        )
    assert "3 pages" in next(answer["error"] for answer in answers if answer["id"] == "multipage.tiff")


@pytest.mark.parametrize(
    "headers",
    [
        {"host": "clinic.example"},
        {"origin": "http://clinic.example"},
        {"origin": "null"},
        {"origin": "http://127.0.0.1:1"},
    ],
)
def test_other_hosts_and_origins_are_refused(headers, server):
    assert [
        server.request("GET", "", headers=headers).status_code,
        server.predict(ONE, headers=headers).status_code,
    ] == [403] * 2


def test_requests_past_a_limit_or_of_another_form_get_the_cause(server):
    refused = server.predict(ONE * (limits.MAX_REQUEST_FILES + 1))
    assert (refused.status_code, "may hold 500 files" in refused.json()["error"]) == (413, True)
    garbled = {"content": b"no form", "headers": {"content-type": "multipart/form-data; boundary=x"}}
    for arguments in ({"json": {}}, garbled, {"files": [("files", ONE[0]), ("file", ONE[0])]}):
        refused = server.request("POST", "predict", **arguments)
        assert (refused.status_code, "the field `files`" in refused.json()["error"]) == (400, True)
    connection = http.client.HTTPConnection(server.address.split("/")[2])
    connection.request("POST", "/predict", headers={"content-length": str(limits.MAX_REQUEST_BYTES + 1)})
    assert connection.getresponse().status == 413  # before any of the body was sent
    connection.close()


def test_twenty_clients_get_their_own_answers_in_bounded_memory_and_nothing_is_kept(server, model):
    images = [noise(seed, 700) for seed in range(20)]
    contents, process = list(map(png, images)), psutil.Process(server.pid)
    server.predict([("first.png", contents[0])] * 15)
    sizes, is_done = [process.memory_info().rss], threading.Event()

    def watch():
        while not is_done.wait(0.02):
            sizes.append(process.memory_info().rss)

    with ThreadPoolExecutor(21) as pool:
        pool.submit(watch)
        try:
            replies = list(
                pool.map(lambda client: server.predict([(f"{client}.png", contents[client])] * 8), range(20))
            )
        finally:
            is_done.set()
    for client, expected in enumerate(visionmlp.predict(model, images)):
        for answer in replies[client].json()["predictions"]:
            assert (answer["id"], answer["probabilities"]) == (
                f"{client}.png",
                pytest.approx(expected.probabilities, abs=1e-4),
            )
    assert max(sizes) - sizes[0] < 8 * sum(map(len, contents)) / 3
    assert [path for path in server.folder.rglob("*") if path.is_file()] == []
    assert process.num_fds() < 60


def test_another_address_needs_a_token_and_a_busy_port_is_named(model, cli, monkeypatch):
    monkeypatch.delenv("VISIONMLP_TOKEN", raising=False)
    assert "needs a token" in cli("serve", model, "--host", "0.0.0.0").err
    assert "at least 8 characters" in cli("serve", model, "--token", "abc").err
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert "Try another --port" in cli("serve", model, "--port", taken.getsockname()[1]).err


def needed_by(names):
    """These packages, and all that they need."""
    found, waiting = set(), list(names)
    while waiting:
        if (name := canonicalize_name(waiting.pop())) not in found:
            found.add(name)
            needs = map(Requirement, requires(name) or ())
            waiting += [need.name for need in needs if not need.marker or need.marker.evaluate({"extra": ""})]
    return found


def test_an_export_is_served_with_the_listed_packages_alone_and_behind_a_token(model, tmp_path):
    pytest.importorskip("onnxscript")
    lines = (ROOT / "requirements-serve.txt").read_text().splitlines()
    allowed = needed_by(Requirement(line).name for line in lines if not line.startswith("#")) | {"visionmlp"}
    hidden = [
        name for name, owners in packages_distributions().items() if not allowed & set(map(canonicalize_name, owners))
    ]
    assert "torch" in hidden
    program = f"import sys; sys.modules.update(dict.fromkeys({hidden})); from visionmlp.cli import main; main()"
    # CI names a real install of those packages.
    python = os.environ.get("VISIONMLP_SERVING_PYTHON", sys.executable)
    exported = visionmlp.export(model, tmp_path / "net.onnx", title="Optic discs", instructions="Any photograph")
    flags = ["--token", "correct-horse", "--instructions", "Crop to the disc"]
    with running(exported.path, tmp_path, *flags, program=(python, "-c", program)) as server:
        for headers in ({}, {"authorization": "Bearer wrong-horse"}, {"authorization": "Basic %%"}):
            assert (
                server.predict(ONE, headers=headers).status_code
                == server.request("GET", "", headers=headers).status_code
                == 401
            )
        page = server.request("GET", "", auth=("anyone", "correct-horse")).text
        assert [words in page for words in ("Optic discs", "Crop to the disc", "Any photo")] == [True, True, False]
        (answer,) = server.predict(ONE, headers={"authorization": "Bearer correct-horse"}).json()["predictions"]
    assert answer["probabilities"] == pytest.approx(visionmlp.predict(model, noise(0))[0].probabilities, abs=1e-4)
    assert answer["unfamiliar"] is False
