"""What a user can see of the package. `record.py` stores the release's answers, and the tests ask again.

Nothing in this folder imports an internal module, so it runs against the release and against any later layout.
"""

import contextlib
import csv
import hashlib
import inspect
import io
import json
import re
from pathlib import Path

import numpy as np
import torch
from safetensors.torch import save_file

import visionmlp
from tests.released import inputs
from visionmlp.cli import main

STORED = Path(__file__).parents[1] / "stored"
ANSWERS = STORED / "release-0.1"
THRESHOLD_RUN = STORED / "run-v1-threshold"
THRESHOLD_PATIENTS = 220

TINY = [
    "--model",
    "caterpillar_nano",
    "--model-args",
    "widths=4",
    "depths=1",
    "--optimizer",
    "sgd",
    "--epochs",
    "1",
    "--device",
    "cpu",
]


def read_json(path):
    return json.loads(path.read_text("utf-8"))


def released(name):
    return read_json(ANSWERS / f"{name}.json")


def rows_of(path):
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def digest(content):
    return hashlib.sha256(content).hexdigest()[:16]


def command(*words):
    """The standard output of a command that must succeed. Unlike the `cli` fixture, it serves fixtures of any scope."""
    with contextlib.redirect_stdout(io.StringIO()) as out:
        try:
            status = main([str(word) for word in words])
        except SystemExit as stop:  # as after --help
            status = stop.code
    assert not status, words
    return out.getvalue()


def flags_of(*words):
    """The flags that the help lists. One that is only named in another's description does not count."""
    flags = set()
    for line in command(*words, "--help").splitlines():
        if line.startswith("  -"):
            flags.update(re.findall(r"(?:^|, )(--?[a-z][\w-]*)", line.strip().split("  ")[0]))
    return sorted(flags)


def parameters_of(function):
    """[name, kind] for each parameter, and third the repr of its default if it has one."""
    described = []
    for parameter in inspect.signature(function).parameters.values():
        default = [] if parameter.default is parameter.empty else [repr(parameter.default)]
        described.append([parameter.name, parameter.kind.name, *default])
    return described


def leaves(content, path=""):
    """Nested JSON as {"/sets/0/count": 4}."""
    if not isinstance(content, dict | list):
        return {path: content}
    found = {}
    for name, item in content.items() if isinstance(content, dict) else enumerate(content):
        found |= leaves(item, f"{path}/{name}")
    return found


def keys_of(content, path=""):
    """The path of every key, at any depth. The items of a list share their paths."""
    keys = set()
    if isinstance(content, list):
        for item in content:
            keys |= keys_of(item, path)
    elif isinstance(content, dict):
        for name, item in content.items():
            keys.add(f"{path}/{name}")
            # Which metrics are listed as undefined depends on what the model predicts.
            if name != "undefined":
                keys |= keys_of(item, f"{path}/{name}")
    return keys


def describe_export(path):
    import onnx

    model = onnx.load(path)
    return {
        "inputs": {value.name: None for value in model.graph.input},
        "outputs": {value.name: None for value in model.graph.output},
        "metadata": {entry.key: json.loads(entry.value) for entry in model.metadata_props},
    }


def write_every_output(run, sheet, folder):
    """Run the commands that write tables or JSON. Returns the columns and the keys of each file."""
    picture = sheet.parent / "eyes/0.png"
    (folder / "predict.csv").write_text(command("predict", run, picture), "utf-8")
    command("evaluate", run, "--data", sheet, "--out", folder, "--resamples", 20)
    command("explain", run, picture, "--out", folder / "maps")
    command("export", run, "--out", folder / "model.onnx")
    timing = ["--img-size", 8, "--rounds", 1, "--forms", "eager", "--device", "cpu"]
    command(
        "bench", "caterpillar_nano", *timing, "--model-args", "widths=4", "depths=1", "--out", folder / "bench.json"
    )
    inputs.write_npz(folder / "own.npz")
    (folder / "plan.yaml").write_text("data: {own: own.npz}\narms: {one: {paper: {own: 97.1}}}", "utf-8")
    command("study", folder / "plan.yaml", "--out", folder / "study", *TINY)

    tables = [run / "history.csv", run / "split.csv", folder / "predict.csv", folder / "predictions.csv"]
    tables += [folder / "maps/explanations.csv", folder / "study/table.csv", folder / "study/runs.csv"]
    documents = [run / "run.json", run / "split.json", run / "model/config.json", folder / "metrics.json"]
    documents += [folder / "bench.json", folder / "study/study.json"]
    keys = {path.name: sorted(keys_of(read_json(path))) for path in documents}
    keys["model.onnx"] = sorted(keys_of(describe_export(folder / "model.onnx")))
    return {"columns": {path.name: list(rows_of(path)[0]) for path in tables}, "keys": keys}


def _sheet(folder):
    return inputs.write_clinic(folder, patients=30, copies=4)


SPLITS = {
    "sheet": (_sheet, []),
    "sheet-seed-7": (_sheet, ["--split-seed", 7]),
    "holdout-site": (_sheet, ["--holdout-site", "south"]),
    "train-share": (_sheet, ["--train-share", 0.5]),
    "folder": (inputs.write_class_folders, []),
    "npz-seed-7": (lambda folder: inputs.write_npz(folder.with_suffix(".npz")), ["--split-seed", 7]),
}


def split_of(run):
    """A letter for each row's part, which shows what moved, and a digest of all the released columns."""
    letters = {"train": ".", "val": "v", "test": "t", "excluded": "x"}
    rows = rows_of(run / "split.csv")
    cells = [[row[name] for name in ("id", "label", "patient", "site", "part", "picture")] for row in rows]
    return {"parts": "".join(letters[row["part"]] for row in rows), "digest": digest(json.dumps(cells).encode())}


def draw_split(name, folder):
    write, flags = SPLITS[name]
    command("train", "--data", write(folder / "data"), "--out", folder / "run", *TINY, *flags)
    return split_of(folder / "run")


def decode_every_kind(folder):
    """The digest of each kind of image's pixels for an RGB and a grey model, and each file's fingerprint."""
    files = inputs.write_files_of_every_kind(folder / "images")
    rows = [f"images/{path.name},{number % 2}" for number, path in enumerate(files.values())]
    (folder / "labels.csv").write_text("\n".join(["image,label", *rows]), "utf-8")
    size = f"{inputs.HEIGHT}x{inputs.WIDTH}"
    flags = ["--img-size", size, "--skip-unreadable"]
    command("train", "--data", folder / "labels.csv", "--out", folder / "run", *TINY, *flags)
    fingerprints = {Path(row["id"]).stem: row["picture"] for row in rows_of(folder / "run/split.csv")}

    # The first is an RGB model of the images' own size, as a release stored it. The second is grey, and resizes them.
    steps = [visionmlp.load(run, "cpu").preprocessing for run in (folder / "run", STORED / "run-v1/run")]
    added = ("frame", "scale", "refuses_negatives")
    stored = {name: value for name, value in steps[0].to_dict().items() if name not in added}
    steps[0] = type(steps[0]).from_dict(stored)
    pixels = {}
    for name, image in (files | inputs.arrays_of_every_kind()).items():
        try:
            fitted = [preprocessing.pixels(image) for preprocessing in steps]
        except visionmlp.UserError:
            pixels[name] = "refused"
            continue
        pixels[name] = [digest(f"{one.dtype} {one.shape}".encode() + one.tobytes()) for one in fitted]
    return {"fingerprints": fingerprints, "pixels": pixels}


def seeded_weights(module):
    """Each tensor is drawn from its name, so that a renamed or reshaped one changes the outputs."""
    state = {}
    for name, tensor in module.state_dict().items():
        if not tensor.is_floating_point():
            state[name] = tensor.clone()
            continue
        values = torch.tensor(inputs.draws(name).uniform(-1, 1, tuple(tensor.shape)), dtype=torch.float32)
        if name.endswith("running_var") or (name.endswith("weight") and tensor.ndim == 1):
            state[name] = 1 + values / 4
        elif tensor.ndim > 1:
            state[name] = values * (3 / tensor[0].numel()) ** 0.5
        else:
            state[name] = values / 10
    return state


def seeded_batch(*shape):
    return torch.tensor(inputs.draws("batch").uniform(-2, 2, shape), dtype=torch.float32)


_PYRAMID = {"widths": [8, 8, 16, 16], "depths": [1, 1, 1, 1]}
# The arguments only make each model tiny. At this size, the rule for small images changes all of timm's below.
NETWORK_SIDE = 28
NETWORKS = {
    "resnet18": {"channels": [16, 16, 16, 32], "layers": [1, 1, 1, 1]},
    "swin_tiny_patch4_window7_224": {"embed_dim": 8, "depths": [2, 1, 1, 1], "num_heads": [1, 1, 2, 2]},
    "deit_tiny_patch16_224": {"embed_dim": 12, "depth": 1},
    "nest_tiny": {"embed_dims": 6, "depths": 1},
    "mixer_s16_224": {"embed_dim": 8, "num_blocks": 1},
    "resmlp_12_224": {"embed_dim": 8, "num_blocks": 1},
    "convmixer_768_32": {"dim": 8, "depth": 1},
    "mobilenetv2_035": {},
    "regnety_002": {},
    "cct_7_3x1": {"widths": [16], "depths": [1]},
    "cyclemlp_b1": _PYRAMID,
    "dynamixer_s": {"widths": [16, 32], "depths": [1, 1]},
    "hiremlp_t": _PYRAMID,
    "smlpnet_t": _PYRAMID,
    "stripmlp_lt": _PYRAMID,
    "vip_s7": {"widths": [32, 32], "depths": [1, 1]},
    "wavemlp_t": _PYRAMID,
}


def network_logits(name, config, folder):
    """With seeded weights: the logits of a new network, and of a model folder that has the released `config`."""
    created = visionmlp.create_model(name, img_size=NETWORK_SIDE, num_classes=3, **NETWORKS[name])
    weights = seeded_weights(created)
    created.load_state_dict(weights)
    save_file(weights, folder / "model.safetensors")
    (folder / "config.json").write_text(json.dumps(config), "utf-8")
    batch = seeded_batch(2, 3, NETWORK_SIDE, NETWORK_SIDE)
    with torch.no_grad():
        return created.eval()(batch).numpy(), visionmlp.load(folder, "cpu").model(batch).numpy()


def probabilities_of(model, sheet):
    """The predictions and the probabilities for the first images of a clinic."""
    answers = visionmlp.load(model, "cpu").predict([sheet.parent / f"eyes/{number}.png" for number in range(20)])
    probabilities = np.array([list(answer.probabilities.values()) for answer in answers])
    return [answer.prediction for answer in answers], probabilities
