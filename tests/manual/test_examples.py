"""The manual's examples run as they are written, on made-up files. The tutorial has tests of its own."""

import shutil
from pathlib import Path
from types import SimpleNamespace

import pytest

import visionmlp
from tests.manual.files import make_files
from tests.manual.helpers import ROOT, blocks, commands, cut_down, words_of
from visionmlp.cli import COMMANDS, parse_arguments

PAGES = ["README.md", *(f"docs/{path.name}" for path in sorted(ROOT.glob("docs/*.md")))]
PAGES.remove("docs/tutorial.md")
# A command with one of these words needs a download or minutes, or never ends. Only its flags are checked.
NOT_RUN = {"imagenet/", "cifar10", "fashion-mnist", "probe", "--pretrained", "hf-hub:OWNER/NAME", "model_best.pth.tar"}
NOT_RUN |= {"finetune", "models/caterpillar_t", "bench", "study", "serve", "pretrain", "runs/pretrained"}
# The runs that a page takes as given.
GIVEN_RUNS = {
    "docs/clinic.md": ["eyes"],
    "docs/ensembles.md": ["large", "medmlp", "caterpillar"],
    "docs/evaluation.md": ["a", "b"],
    "docs/export.md": ["eyes"],
    "docs/models.md": ["first"],
    "docs/predicting.md": ["eyes"],
}


def runnable(page):
    return [words for words in commands(page) if NOT_RUN.isdisjoint(words)]


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    folder = tmp_path_factory.mktemp("manual")
    make_files(folder / "files")
    visionmlp.train(folder / "files/own.csv", folder / "run", model="medmlp_nano", epochs=1)
    return folder


@pytest.fixture
def files(made, tmp_path, monkeypatch):
    shutil.copytree(made / "files", tmp_path / "files")
    monkeypatch.chdir(tmp_path / "files")


@pytest.mark.parametrize("page", [page for page in PAGES if runnable(page) or blocks(page, "python")])
def test_a_pages_examples_run(page, made, files, cli, history_plots, monkeypatch):
    cut_down(monkeypatch.setattr)
    for name in GIVEN_RUNS.get(page, []):
        shutil.copytree(made / "run", f"runs/{name}")
    for words in runnable(page):
        outcome = cli(*words)
        assert outcome.status == 0, f"{words}: {outcome.err}"
    names = {"wandb": SimpleNamespace(log=print), "mlflow": SimpleNamespace(log_metrics=lambda metrics, step: None)}
    for code in blocks(page, "python"):
        # Exporting a whole ResNet would take longer than any other page.
        exec(code.replace('create_model("resnet18",', 'create_model("resnet18", layers=(1, 1, 1, 1),'), names)


def test_every_command_in_the_manual_and_the_help_has_valid_flags():
    in_help = [words_of(f"visionmlp {command.example}") for command in COMMANDS.values()]
    for words in [*in_help, *(words for page in PAGES for words in commands(page))]:
        assert parse_arguments(words).run


@pytest.mark.parametrize(
    ("page", "command"),
    [
        ("docs/data.md", "check --data example.yaml"),
        ("docs/training.md", "check --data DATA --recipe example.yaml"),
        ("docs/studies.md", "study example.yaml --estimate"),
    ],
)
def test_a_pages_yaml_file_is_read(page, command, files, cli):
    (content,) = blocks(page, "yaml")
    Path("example.yaml").write_text(content, "utf-8")
    outcome = cli(*command.split())
    assert outcome.status == 0, outcome.err
