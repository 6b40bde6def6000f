"""How the stored answers were made: `PYTHONPATH=RELEASE/src python -m tests.released.record`, for release 0.1.

They are the release's promises, so they are never made again from later code. This refuses to replace them.
"""

import json
import re
import shutil
import tempfile
from pathlib import Path

import visionmlp
import visionmlp.layers
from tests.released import inputs, observing
from tests.released.observing import ANSWERS, THRESHOLD_RUN, command, parameters_of, read_json

# Classifier's docstring names these as public. Its other members were internal.
CLASSIFIER_MEMBERS = ["classes", "model", "predict", "preprocessing"]


def store(name, content):
    """One entry a line, two levels deep, which keeps the files both small and easy to search."""

    def text(value, depth):
        if not isinstance(value, dict) or depth == 2:
            return json.dumps(value)
        lines = [f"{'  ' * (depth + 1)}{json.dumps(key)}: {text(item, depth + 1)}" for key, item in value.items()]
        return "{\n" + ",\n".join(lines) + "\n" + "  " * depth + "}"

    (ANSWERS / f"{name}.json").write_text(text(content, 0) + "\n", "utf-8")


def members_of(value, names=None):
    """The parameters of each method, and None for each other attribute."""
    members = {}
    for name in names or [name for name in dir(value) if not name.startswith("_")]:
        member = getattr(value, name)
        members[name] = parameters_of(member) if hasattr(member, "__self__") else None
    return members


def record_interface(result):
    commands = re.findall(r"^    (\w+) ", command("--help"), re.MULTILINE)
    classifier = visionmlp.load(result)
    signatures = {}
    for module in (visionmlp, visionmlp.layers):
        for name in module.__all__:
            is_called = name not in ("Classifier", "UserError", "__version__")
            signatures[f"{module.__name__}.{name}"] = parameters_of(getattr(module, name)) if is_called else None
    package = Path(visionmlp.__file__).parent
    manifest = read_json(result.run / "run.json")
    return {
        "flags": {"": observing.flags_of()} | {name: observing.flags_of(name) for name in commands},
        "signatures": signatures,
        "members": {
            "result": members_of(result),
            "classifier": members_of(classifier, CLASSIFIER_MEMBERS),
            "preprocessing": members_of(classifier.preprocessing),
        },
        "train_keywords": manifest["requested_recipe"] | manifest["data_options"] | manifest["split_options"],
        "recipes": sorted(path.stem for path in package.glob("**/recipes/*.yaml")),
        "plans": sorted(path.stem for path in package.glob("**/plans/*.yaml")),
        "models": visionmlp.list_models(),
    }


def record_threshold_run(folder):
    sheet = inputs.write_clinic(folder / "clinic", observing.THRESHOLD_PATIENTS)
    model = {"model": "caterpillar_nano", "model_args": {"widths": [4], "depths": [1]}, "test_flips": True}
    learning = {"optimizer": "sgd", "lr": 0.05, "epochs": 2, "batch_size": 32, "label_smoothing": 0.0}
    result = visionmlp.train(sheet, folder / "run", device="cpu", **model, **learning)
    outputs = folder / "outputs"
    outputs.mkdir()
    store("outputs", observing.write_every_output(result.run, sheet, outputs))
    store("interface", record_interface(result))
    predictions, probabilities = observing.probabilities_of(result.run, sheet)
    store("threshold-run", {"predictions": predictions, "probabilities": probabilities.round(7).tolist()})

    shutil.copytree(result.run, THRESHOLD_RUN / "run", ignore=shutil.ignore_patterns("*.png", ".*"))
    for name in ("model.onnx", "metrics.json", "predictions.csv"):
        shutil.copy(outputs / name, THRESHOLD_RUN)
    for path in THRESHOLD_RUN.rglob("*"):
        if path.suffix in (".json", ".csv", ".yaml"):
            path.write_bytes(path.read_bytes().replace(bytes(folder), b"/data"))


def record_networks(folder):
    data = inputs.write_class_folders(folder / "data")
    networks = {}
    for name, arguments in observing.NETWORKS.items():
        settings = {"img_size": observing.NETWORK_SIDE, "optimizer": "sgd", "epochs": 1, "device": "cpu"}
        model = visionmlp.train(data, folder / name, model=name, model_args=arguments, **settings).run / "model"
        config = read_json(model / "config.json")
        config["visionmlp"]["details"] = {}  # They describe the trained weights, which are not kept.
        logits, _ = observing.network_logits(name, config, model)
        networks[name] = {"logits": logits.astype(float).round(7).tolist(), "config": config}
    store("networks", networks)


def record(folder):
    ANSWERS.mkdir()
    record_threshold_run(folder / "threshold")
    store("splits", {name: observing.draw_split(name, Path(tempfile.mkdtemp(dir=folder))) for name in observing.SPLITS})
    store("decoding", observing.decode_every_kind(folder / "decoding"))
    record_networks(folder / "networks")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        record(Path(scratch).resolve())
