"""Each command: a function that adds its flags and, unless it only prints a result's summary, one that runs it.

What is slow to import is imported inside those functions, so that the other commands and `--help` do not wait for it.
"""

import argparse
import sys
from collections.abc import Callable, Sequence
from itertools import takewhile
from pathlib import Path
from typing import Any, NamedTuple

import visionmlp
from visionmlp.cli.flags import Parser, add_options, listing
from visionmlp.core.errors import UserError, counted
from visionmlp.core.naming import command, flag_with_value, quoted
from visionmlp.core.terminal import clock, is_rank_zero, log, printable, show, text_table

Settings = dict[str, Any]  # the parsed arguments, named as the keywords of the command's Python function
AddFlags = Callable[[Parser], None]
Run = Callable[[Settings], int | None]  # It may return an exit status.

_ANY_MODEL = "a run folder, model folder, .onnx file or hf-hub:OWNER/NAME"
_MODEL_FOLDER = "a run folder, a model folder or hf-hub:OWNER/NAME"
_IMAGES = "image files, folders, or any source, such as a sheet or an archive; labels are not needed"
_SOURCE = "a built-in name, folder, .npz, label sheet or YAML file"


class Command(NamedTuple):
    summary: str
    example: str
    add_flags: AddFlags
    run: Run


COMMANDS: dict[str, Command] = {}


def _command(example: str, summary: str, run: Run | None = None) -> Callable[[AddFlags], None]:
    """Enter the command that `example` begins with. By default it calls the Python function of that name."""
    name = example.split()[0]

    def show_summary(settings: Settings) -> None:
        result = getattr(visionmlp, name)(**settings)
        if result is not None and is_rank_zero():
            show(result.summary())

    def enter(add_flags: AddFlags) -> None:
        COMMANDS[name] = Command(summary, example, add_flags, run or show_summary)

    return enter


def _add_run_flags(parser: Parser, recipes: str) -> None:
    parser.add_argument("--out", metavar="RUN", required=True, help="a new folder for the run")
    parser.add_argument("--recipe", metavar="NAME|FILE", help=f"{recipes}, or a YAML file; flags override it")
    parser.add_argument("--resume", action="store_true", help="continue the run in --out, if there is one")


def _add_training_options(parser: Parser) -> None:
    from visionmlp.config.data import DataOptions, SplitOptions
    from visionmlp.config.recipe import AugmentSettings, MachineSettings, OptimisationSettings

    add_options(parser, DataOptions, "reading the data")
    add_options(parser, SplitOptions, "splitting the data")
    add_options(parser, OptimisationSettings, "optimisation")
    add_options(parser, AugmentSettings, "augmentation (0 is off)")
    add_options(parser, MachineSettings, "this machine (may change when a run continues)")


def _train(settings: Settings) -> None:
    from visionmlp.training.fitting import PROBE

    result = visionmlp.train(**settings)
    if is_rank_zero():
        weights = "EMA weights" if result.weights == "ema" else "weights"
        kept = f"{weights} of epoch {result.epoch}"
        if result.folds:
            kept = f"ensemble of {result.folds} folds"
        if result.weights == PROBE:
            kept = f"mean probe of {result.folds} folds" if result.folds else "probe"
        print(f"Kept the {kept} in {Path(settings['out']) / 'model'}, after {clock(result.seconds)}.")
        print(result.summary(), flush=True)
        log.info(f"Next, for a report: {_evaluating(settings)}")


def _evaluating(settings: Settings) -> str:
    """The command that scores a run on its own source, which it reads as the run did."""
    from visionmlp.artifacts.run_folder import RunFolder

    run = Path(settings["out"]).expanduser()
    info = RunFolder(run).read_info()
    reading = info.data_options.model_dump(exclude_defaults=True, exclude={"task", "cache_gb"})
    flags = [flag_with_value("data", source) for source in settings["data"] or [info.data]]
    flags += [flag_with_value(name, value) for name, value in reading.items()]
    flags.append(flag_with_value("out", run.with_name(f"{run.name}-scores")))
    return " ".join([command("evaluate"), quoted(str(run)), *flags])


@_command("train --data labels.csv --out runs/eyes", "train a classifier, and leave a run folder", _train)
def _train_flags(parser: Parser) -> None:
    from visionmlp.artifacts.recipe_file import AUTO, packaged_recipes, recipe_summary
    from visionmlp.config.data import FoldOptions
    from visionmlp.config.recipe import PRETRAINING_RECIPE, Description, ModelSettings, StudentOptions

    parser.usage = "visionmlp train [--data SRC] --out RUN [--model NAME] [--recipe NAME|FILE] [--resume] [...]"
    recipes = {name: recipe_summary(name) for name in packaged_recipes() if name != PRETRAINING_RECIPE}
    parser.epilog = listing("recipes", recipes)
    sources = f"{_SOURCE} (default digits); repeat the flag to join sources"
    parser.add_argument("--data", metavar="SRC", action="append", help=sources)
    _add_run_flags(parser, f"one of those below (default {AUTO})")
    add_options(parser, ModelSettings, "model and input")
    add_options(parser, StudentOptions, "learning from a trained model")
    add_options(parser, Description, "for the model's users")
    add_options(parser, FoldOptions, "an ensemble of folds")
    _add_training_options(parser)


def _pretrain(settings: Settings) -> None:
    from visionmlp.training.objective import describe

    result = visionmlp.pretrain(**settings)
    if is_rank_zero():
        print(f"Kept the weights of epoch {result.epoch} in {result.run / 'model'}, after {clock(result.seconds)}.")
        print(f"held-out images, against the teacher: {describe(result.validation)}")
        print(f"Start from them with: {command('train', init=result.run)} --data SRC --out RUN")


@_command(
    "pretrain --data archive/ --model medmlp_nano --out runs/pretrained",
    "teach a model a teacher's features, on images without labels",
    _pretrain,
)
def _pretrain_flags(parser: Parser) -> None:
    from visionmlp.config.data import DataOptions
    from visionmlp.config.recipe import (
        PRETRAINING_RECIPE,
        PRETRAINING_SETTINGS,
        MachineSettings,
        PretrainOptions,
        Recipe,
    )

    parser.usage = "visionmlp pretrain --data SRC... --model NAME --out RUN [--teacher NAME] [--resume] [...]"
    parser.add_argument(
        "--data", metavar="SRC", action="extend", nargs="+", help="folders, archives or sheets; labels are not needed"
    )
    _add_run_flags(parser, f"{PRETRAINING_RECIPE} (the default)")
    add_options(parser, PretrainOptions, "the teacher")
    add_options(
        parser,
        Recipe,
        "the student and its training",
        only=PRETRAINING_SETTINGS,
        img_size="the input's size (default 128)",
        epochs="each has as many views as there are images (default 30)",
    )
    add_options(parser, DataOptions, "reading the data", only=PRETRAINING_SETTINGS)
    add_options(parser, MachineSettings, "this machine (may change on --resume)")


@_command("evaluate runs/eyes --data labels.csv --data other-clinic/ --out scores", "score models on labelled data")
def _evaluate_flags(parser: Parser) -> None:
    from visionmlp.config.commands import EvaluateOptions
    from visionmlp.config.data import DataOptions

    parser.add_argument("models", metavar="MODEL", nargs="*", help=f"{_ANY_MODEL}; several are compared")
    sources = f"{_SOURCE}; repeat the flag for more sets"
    parser.add_argument("--data", metavar="SRC", action="append", required=True, help=sources)
    parser.add_argument("--out", metavar="DIR", required=True, help="the folder for report.html and its files")
    add_options(parser, EvaluateOptions, "scoring")
    add_options(parser, DataOptions, "reading the data")
    parser.needs_one_of = {"models": "a MODEL", "predictions": "--predictions"}


def _predict(settings: Settings) -> None:
    """Unlike `visionmlp.predict`, this prints each row as it comes, so that its memory stays bounded."""
    from visionmlp.api.trained_models import at_frame
    from visionmlp.config.commands import PredictOptions, TileOptions
    from visionmlp.config.data import InputOptions
    from visionmlp.data import find_images
    from visionmlp.inference.classifier import NOT_CHECKED

    if settings.get("per") == "patient":
        _predict_patients(settings)
        return
    skip_unreadable = settings.pop("skip_unreadable")
    options, reading = PredictOptions.take(settings), InputOptions.take(settings)
    tiles = TileOptions.take(settings)
    tiles.check(reading.per)
    samples = list(find_images(settings["paths"], options=reading))
    classifier = visionmlp.load(settings["model"], options.device, options.img_size, backend=options.backend)
    classifier = at_frame(classifier, options.frame)
    if classifier.calibration.thresholds:
        log.info(f"The model predicts {classifier.calibration.rule()}.")
    elif classifier.calibration.threshold is not None:
        log.info(f"The prediction is {classifier.calibration.rule()}, the threshold stored with the model.")
    if classifier.card.patient_rule:
        log.info("Each image is answered by itself. For the model's decision on each patient, add --per patient.")
    if not classifier.card.checks_ood:
        log.info(NOT_CHECKED)
    answered = unfamiliar = 0
    unreadable: list[tuple[str, str]] = []
    if tiles.tile:
        from visionmlp.inference.tiles import predict_tiles, tile_cells

        columns = classifier.columns_with(tile_cells(classifier, sample) for sample in samples)
        predictions = predict_tiles(classifier, samples, tiles.tile, tiles.map, options.batch_size, unreadable.append)
    else:
        columns = classifier.columns_with(map(classifier.further_cells, samples))
        predictions = classifier.predict_each(samples, options.batch_size, unreadable.append)
    _print_row(columns)
    for prediction in predictions:
        answered += 1
        _print_row(prediction.cells(columns))
        unfamiliar += bool(prediction.unfamiliar)
    if unfamiliar:
        verb = "is" if unfamiliar == 1 else "are"
        log.warning(
            f"{unfamiliar:,} of {counted(answered, 'tile' if tiles.tile else 'image')} {verb} unlike those of "
            "training (the column `unfamiliar`). Do not rely on those predictions, however sure they look."
        )
    if unreadable and not skip_unreadable:
        raise UserError(
            f"{len(unreadable)} of {len(samples)} images, named above, could not be read and have no row. "
            "Fix or remove them, or accept that with --skip-unreadable."
        )


def _predict_patients(settings: Settings) -> None:
    """A patient's last image may come at any time, so no row is printed before all are read."""
    answers = visionmlp.predict(settings.pop("model"), settings.pop("paths"), **settings)
    _print_row(answers.columns)
    for answer in answers:
        _print_row(answer.cells(answers.columns))
    if unfamiliar := sum(bool(answer.unfamiliar) for answer in answers):
        log.warning(
            f"Do not rely on the answer for {counted(unfamiliar, 'patient')} with an image unlike those of training "
            "(the column `unfamiliar`)."
        )


def _print_row(cells: Sequence[object]) -> None:
    from visionmlp.core.files import print_csv

    if sys.stdout.isatty():  # A file gets names as they are, so that they still find their images.
        cells = [printable(cell) if isinstance(cell, str) else cell for cell in cells]
    print_csv(sys.stdout, [cells])


@_command("predict runs/eyes photos/ > predictions.csv", "classify images, as CSV on standard output", _predict)
def _predict_flags(parser: Parser) -> None:
    from visionmlp.config.commands import PredictOptions, TileOptions
    from visionmlp.config.data import INPUT_SETTINGS, PATIENT_SETTINGS, InputOptions

    parser.add_argument("model", metavar="MODEL", help=_ANY_MODEL)
    parser.add_argument("paths", metavar="INPUT", nargs="+", help=_IMAGES)
    parser.add_argument("--skip-unreadable", action="store_true", help="name unreadable files, but exit with status 0")
    add_options(parser, TileOptions, "a large image, tile by tile")
    add_options(parser, PredictOptions, "running the model")
    add_options(parser, InputOptions, "reading a source", only=INPUT_SETTINGS)
    add_options(parser, InputOptions, "a decision for each patient", only=PATIENT_SETTINGS)


@_command("embed runs/eyes photos/ --out features.npz", "write each image's features, for clustering and search")
def _embed_flags(parser: Parser) -> None:
    from visionmlp.config.commands import PredictOptions
    from visionmlp.config.data import INPUT_SETTINGS, InputOptions

    parser.add_argument("model", metavar="MODEL", help=f"{_ANY_MODEL}; it need have no classes")
    parser.add_argument("data", metavar="INPUT", nargs="+", help=_IMAGES)
    parser.add_argument("--out", metavar="FILE.npz", required=True, help="a new file, for `ids` and `embeddings`")
    parser.add_argument("--skip-unreadable", action="store_true", help="name unreadable files, and leave them out")
    add_options(parser, PredictOptions, "running the model")
    add_options(parser, InputOptions, "reading a source", only=INPUT_SETTINGS)


@_command(
    "calibrate runs/eyes --data local.csv --sensitivity 0.9 --out runs/here",
    "fit a model's probabilities and threshold to local cases",
)
def _calibrate_flags(parser: Parser) -> None:
    from visionmlp.config.commands import CalibrateOptions
    from visionmlp.config.data import DataOptions

    parser.add_argument("model", metavar="MODEL", help=_ANY_MODEL)
    parser.add_argument("--data", metavar="SRC", required=True, help=f"the local cases: {_SOURCE}")
    parser.add_argument("--out", metavar="MODEL2", required=True, help="a new folder for the calibrated model")
    add_options(parser, CalibrateOptions, "fitting")
    add_options(parser, DataOptions, "reading the data")


@_command("serve runs/eyes", "serve a page on which images are dropped and classified")
def _serve_flags(parser: Parser) -> None:
    from visionmlp.config.commands import ServeOptions

    parser.add_argument("model", metavar="MODEL", help=_ANY_MODEL)
    add_options(parser, ServeOptions, "serving")


def _check(settings: Settings) -> None:
    if settings["contact_sheet"] is None:
        page, number = Path("contact-sheet.png"), 1
        while page.exists():
            number += 1
            page = Path(f"contact-sheet-{number}.png")
        settings["contact_sheet"] = page
    result = visionmlp.check(**settings)
    show(result.summary())
    if result.errors:
        causes = ". ".join(finding.summary.rstrip(":.") for finding in result.errors)
        raise UserError(f"`visionmlp train` would refuse this source. {causes}.")


@_command("check --data labels.csv", "audit a data set before training", _check)
def _check_flags(parser: Parser) -> None:
    from visionmlp.artifacts.recipe_file import AUTO
    from visionmlp.config.data import DataOptions, SplitOptions
    from visionmlp.config.recipe import ModelSettings, Recipe

    sources = f"{_SOURCE}; repeat the flag to join sources"
    parser.add_argument("--data", metavar="SRC", action="append", required=True, help=sources)
    parser.add_argument(
        "--contact-sheet", metavar="FILE.png", type=Path, help="a new file for the pictures (default contact-sheet.png)"
    )
    parser.add_argument("--recipe", metavar="NAME|FILE", help=f"as you will train (default {AUTO})")
    of_input = ModelSettings.model_fields.keys() - {"model_args", "fine_tune", "train_sizes", "test_flips"}
    add_options(parser, Recipe, "as you will train, over the recipe", only={*of_input, "seed"})
    add_options(parser, DataOptions, "reading the data")
    add_options(parser, SplitOptions, "splitting the data")


def _explain(settings: Settings) -> None:
    from visionmlp.artifacts.locating import is_model

    first, paths = settings.pop("model"), settings.pop("paths")
    further = list(takewhile(is_model, paths[:-1]))
    visionmlp.explain([first, *further], paths[len(further) :], **settings)


@_command("explain runs/eyes photo.jpg --out maps", "draw class heat maps and feature maps", _explain)
def _explain_flags(parser: Parser) -> None:
    from visionmlp.config.commands import ExplainOptions

    parser.add_argument("model", metavar="MODEL", help=f"{_MODEL_FOLDER}; each further one adds a row")
    parser.add_argument("paths", metavar="PATH", nargs="+", help=_IMAGES)
    parser.add_argument("--out", metavar="DIR", type=Path, required=True, help="the folder for the pictures")
    add_options(parser, ExplainOptions, "explaining")


@_command("ensemble runs/robust runs/probe --out runs/both", "join models with the same classes into one")
def _ensemble_flags(parser: Parser) -> None:
    parser.add_argument("models", metavar="MODEL", nargs="+", help=_MODEL_FOLDER)
    parser.add_argument("--out", metavar="DIR", required=True, help="a new folder for the ensemble")


@_command("export runs/eyes --out eyes.onnx", "write a model as one ONNX file, which runs without PyTorch")
def _export_flags(parser: Parser) -> None:
    from visionmlp.config.commands import ExportOptions
    from visionmlp.config.data import DataOptions

    parser.add_argument("model", metavar="MODEL", help=_MODEL_FOLDER)
    parser.add_argument("--out", metavar="FILE.onnx", type=Path, required=True, help="the file to write")
    parser.add_argument(
        "--data", metavar="SRC", help="labelled images to calibrate and score --int8 on (default: the run's source)"
    )
    add_options(parser, ExportOptions, "exporting")
    add_options(parser, DataOptions, "reading the data, for --int8")


def _import(settings: Settings) -> None:
    show(visionmlp.import_checkpoint(**settings))


@_command("import checkpoint.pth --out imported", "turn weights from elsewhere into a model folder", _import)
def _import_flags(parser: Parser) -> None:
    from visionmlp.config.commands import ImportOptions

    parser.add_argument(
        "checkpoint",
        type=Path,
        metavar="CHECKPOINT",
        help="a checkpoint of timm's train.py, a folder of its save_for_hf, or the authors' file of Caterpillar, "
        "ResNet-SPC, sMLPNet, ViP, DynaMixer, CycleMLP, Hire-MLP, Wave-MLP, Strip-MLP or CCT",
    )
    parser.add_argument("--out", type=Path, required=True, metavar="DIR", help="the model folder to make")
    add_options(parser, ImportOptions, "what the tensors do not say")


def _models(settings: Settings) -> None:
    from visionmlp.config.commands import ListingOptions

    options = ListingOptions.take(settings)
    rows = []
    for model in visionmlp.describe_models(*settings["words"], **options.model_dump()):
        size = "x".join(map(str, model.size))
        widths, depths = ",".join(map(str, model.widths)), ",".join(map(str, model.depths))
        rows.append([model.name, size, widths, depths, f"{model.parameters:,}", f"{model.multiply_adds / 1e9:.3f}"])
    header = ("Model", "Input", "Widths", "Depths", "Parameters", "G multiply-adds")
    show(text_table(header, rows, text_columns=4))
    log.info(f"For {options.channels} channels and {options.classes} classes. Any timm model works as --model too.")


@_command("models --img-size 32 --classes 10", "list the models", _models)
def _models_flags(parser: Parser) -> None:
    from visionmlp.config.commands import ListingOptions

    parser.add_argument("words", nargs="*", metavar="WORD", help="list only the models with one of these in the name")
    add_options(parser, ListingOptions, "what the counts are for")


@_command("bench caterpillar_mi resnet18 --batch-size 1,16", "measure the speed and memory of models")
def _bench_flags(parser: Parser) -> None:
    from visionmlp.config.commands import BenchOptions

    parser.add_argument("models", nargs="+", metavar="NAME", help="our models or timm's, with random weights")
    parser.add_argument("--out", metavar="FILE.json", type=Path, help="also write every timing to this new file")
    add_options(parser, BenchOptions, "measuring")


def _study(settings: Settings) -> int:
    del settings["resume"]
    result = visionmlp.study(**settings)
    if is_rank_zero():
        show(result.summary())
    return 1 if result.failures else 0


@_command(
    "study choose --data labels.csv --out runs/choose", "train a plan's arms and seeds, and write their table", _study
)
def _study_flags(parser: Parser) -> None:
    from visionmlp.artifacts.study_file import packaged_plans, plan_title
    from visionmlp.config.recipe import ModelSettings
    from visionmlp.config.study import StudyOptions

    parser.usage = "visionmlp study PLAN (--out DIR | --estimate) [--data [NAME=]SRC ...] [--arms ARM ...] [...]"
    parser.add_argument("plan", metavar="PLAN", help="a YAML file, or one of the plans below")
    parser.epilog = listing("plans", {name: plan_title(name) for name in packaged_plans()})
    parser.add_argument("--out", metavar="DIR", help="the study's folder; the same command continues it")
    parser.add_argument("--estimate", action="store_true", help="print the cost, and train nothing")
    parser.add_argument("--resume", action="store_true", help="changes nothing: a study always continues")
    group = parser.add_argument_group("what is run", argument_default=argparse.SUPPRESS)
    for flag, metavar, words in (
        ("--data", "[NAME=]SRC", "where the plan's data set NAME is; without NAME, your data in place of the plan's"),
        ("--external", "SRC", "external test sets, in place of the plan's"),
        ("--arms", "ARM", "only these arms, and those that they start from"),
        ("--datasets", "NAME", "only these of the plan's data sets"),
        ("--seeds", "N", "in place of the plan's, such as 0 1 2"),
    ):
        group.add_argument(flag, metavar=metavar, help=words, nargs="+", action="extend")
    group.add_argument("--recipe", metavar="NAME|FILE", help="in place of every arm's")
    add_options(parser, StudyOptions, "testing and the table")
    add_options(parser, ModelSettings, "model and input (an arm that names its own model keeps it)")
    _add_training_options(parser)
