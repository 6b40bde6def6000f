"""Writes the recorded results of benchmarks/results/ into the manual and the recipes: `python docs/figures.py`.

A page asks for them with one of these comments, and all from there to `<!-- end -->` is replaced:

    <!-- commands NAME -->                      the commands, the machine and the seeds
    <!-- table NAME 2 | Column | Column -->     its second table; without columns, all of them
    <!-- table NAME+OTHER 2 -->                 the rows of several experiments' second tables
    <!-- headlines -->                          the README's table
"""

import json
import re
import statistics
from pathlib import Path
from typing import Any

from visionmlp.core.files import write_text

ROOT = Path(__file__).parents[1]
RECIPES = ROOT / "src/visionmlp/config/recipes"
_REQUEST = re.compile(r"^(<!-- (commands|table|headlines) ?([^\n]*?) -->\n)(.*?)^<!-- end -->", re.DOTALL | re.M)
_COMMAND_WIDTH = 80
_THREADS = {1: "one core of ", 2: "two cores of ", None: ""}


def result(name: str) -> dict[str, Any]:
    return json.loads((ROOT / f"benchmarks/results/{name}.json").read_text("utf-8"))


def cell(name: str, row: str, column: str, number: int = 1) -> str:
    """Without its spread or range. A row is known by its first cell."""
    (found,) = (one for one in result(name)["tables"][number - 1] if next(iter(one.values())).strip("`") == row)
    return found[column].split()[0]


def wrapped(command: str) -> str:
    """Broken only before a flag, so that no quoted value is cut."""
    first, *flags = re.split(" (?=--)", command)
    lines = [first]
    for flag in flags:
        if len(lines[-1]) + len(flag) < _COMMAND_WIDTH:
            lines[-1] += f" {flag}"
        else:
            lines.append(flag)
    return " \\\n    ".join(lines)


def commands(name: str) -> str:
    record = result(name)
    lines = list(map(wrapped, record["commands"]))
    if record["seconds"]:
        lines = [f"{line}   # took {seconds:.0f} s" for line, seconds in zip(lines, record["seconds"], strict=True)]
    caption = f"On {_THREADS[record['threads']]}{record['machine']}, with PyTorch {record['torch']}"
    if seeds := record["seeds"]:
        caption += f" and {'seeds' if len(seeds) > 1 else 'seed'} {', '.join(map(str, seeds))}"
    if "copied_from" in record:
        caption += ". The figures were copied from a run of these settings, and not by `record.py`"
    return "\n".join(["```sh", *lines, "```", "", f"{caption}."])


def table(request: str) -> str:
    which, *columns = request.split(" | ")
    names, number = which.split()
    rows = [row for name in names.split("+") for row in result(name)["tables"][int(number) - 1]]
    columns = columns or list(rows[0])
    rules = ["---" if any(re.match("[A-Za-z`]", row[column]) for row in rows) else "--:" for column in columns]
    lines = [columns, rules, *([row[column] for column in columns] for row in rows)]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def at_other_sites(arm: str) -> str:
    """The AUROC for glaucoma, breast ultrasound and blood cells, each a mean over the two directions."""
    directions = list(result("suite")["tables"][0][0])[1:]
    scores = [float(cell("suite", arm, direction)) for direction in directions]
    return "{:.2f}, {:.2f} and {:.2f}".format(*(statistics.fmean(scores[start : start + 2]) for start in (0, 2, 4)))


def headlines() -> str:
    def speed_up(row: str) -> str:
        return f"{cell('speed', row, 'Measured (range)', 2)} times as fast"

    def milliseconds(model: str, form: str) -> str:
        return f"{cell('exports', model, f'{form}, ms', 2)} ms"

    rows = [
        (
            "AUROC at another site, on the sets that our recipes were developed on",
            f"{cell('default', 'auto', 'As it is', 2)} by default, with DINOv2, and "
            f"{cell('robust', 'robust', 'As it is', 2)} with our pretrained Caterpillar",
            f"{cell('default', 'fastai', 'As it is', 2)} with ImageNet's ResNet-18 in fastai, untuned",
        ),
        (
            "CIFAR-10 in 6 minutes on one core",
            f"{cell('cifar-short', 'caterpillar_nano_v2', 'Test, %')}%",
            f"{cell('cifar-short', 'Small CNN', 'Test, %')}% with a small CNN, which is about level",
        ),
        (
            "One image of 224 px",
            f"{milliseconds('medmlp_b0', 'fused')} with MedMLP-B0",
            f"In ONNX Runtime, {milliseconds('resnet18', 'onnx')} with ResNet-18, "
            f"but {milliseconds('mobilenetv2_100', 'onnx')} with MobileNetV2",
        ),
        (
            "Caterpillar-Mi, one image",
            speed_up("Caterpillar-Mi, fused, over the paper's form, one image"),
            "The form in its paper",
        ),
        (
            "Caterpillar-Mi, a training step",
            speed_up("Caterpillar-Mi's training step over the paper's form"),
            "The form in its paper",
        ),
    ]
    lines = [("On a CPU", "visionmlp", "Against"), ("---",) * 3, *rows]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def recipe_results() -> dict[str, str]:
    """Of the recipes that we have measured. The others say that we have not."""
    found = {
        "probe": f"AUROC {at_other_sites('probe')} at another site, for glaucoma, breast ultrasound and blood cells"
    }
    for name, (experiment, arm) in {"finetune": ("default", "auto"), "robust": ("robust", "robust")}.items():
        found[name] = f"AUROC {cell(experiment, arm, 'As it is', 2)} at another site, over three tasks"
    for name, row in {"fast": "fast", "caterpillar": "paper"}.items():
        found[name] = (
            f"{cell('recipes', row, 'Accuracy, %')}% on Fashion-MNIST with a nano model, in 3 minutes on one core"
        )
    return found


def up_to_date() -> dict[Path, str]:
    """What each page and recipe should hold."""

    def fill(request: re.Match[str]) -> str:
        opening, kind, argument, old = request.groups()
        if "<!--" in old:  # Replacing it would delete the text up to the next request.
            raise SystemExit(f"{opening.strip()} has no <!-- end -->.")
        content = headlines() if kind == "headlines" else {"commands": commands, "table": table}[kind](argument)
        return f"{opening}\n{content}\n\n<!-- end -->"

    pages = [ROOT / "README.md", *ROOT.glob("docs/*.md")]
    texts = {page: _REQUEST.sub(fill, page.read_text("utf-8")) for page in pages}
    for name, words in recipe_results().items():
        path = RECIPES / f"{name}.yaml"
        texts[path] = f"# Result: {words} (docs/results.md).\n" + path.read_text("utf-8").partition("\n")[2]
    return texts


if __name__ == "__main__":
    for path, text in up_to_date().items():
        write_text(path, text)
