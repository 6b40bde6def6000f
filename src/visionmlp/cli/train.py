"""`visionmlp train`"""

import argparse

import visionmlp
from visionmlp.artifacts.recipe_file import DEFAULT_RECIPE, packaged_recipes, recipe_summary
from visionmlp.cli.flags import add_options, listing
from visionmlp.config.data import DataOptions, FoldOptions, SplitOptions
from visionmlp.config.recipe import AugmentSettings, MachineSettings, ModelSettings, OptimisationSettings
from visionmlp.core.terminal import clock, is_first_process


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "visionmlp train [--data SRC] --out RUN [--model NAME] [--recipe NAME|FILE] [--resume] [...]"
    parser.epilog = listing("recipes", {name: recipe_summary(name) for name in packaged_recipes()})
    parser.add_argument(
        "--data",
        metavar="SRC",
        action="append",
        help="a built-in name, folder, .npz or label sheet (default digits); repeat the flag to join sources",
    )
    parser.add_argument("--out", metavar="RUN", required=True, help="a new folder for the run")
    parser.add_argument(
        "--recipe",
        metavar="NAME|FILE",
        help=f"one of those below, or a YAML file; flags override it (default {DEFAULT_RECIPE})",
    )
    parser.add_argument("--resume", action="store_true", help="continue the run in --out, if there is one")
    add_options(parser, ModelSettings, "model and input")
    add_options(parser, DataOptions, "reading the data")
    add_options(parser, SplitOptions, "splitting the data")
    add_options(parser, FoldOptions, "an ensemble of folds")
    add_options(parser, OptimisationSettings, "optimisation")
    add_options(parser, AugmentSettings, "augmentation (0 is off)")
    add_options(parser, MachineSettings, "this machine (may change on --resume)")


def run(arguments: argparse.Namespace) -> None:
    from visionmlp.training.probe import PROBE
    from visionmlp.training.scoring import describe

    result = visionmlp.train(**vars(arguments))
    if is_first_process():
        weights = "EMA weights" if result.weights == "ema" else "weights"
        kept = f"ensemble of {result.folds} folds" if result.folds else f"{weights} of epoch {result.epoch}"
        if result.weights == PROBE:
            kept = f"mean probe of {result.folds} folds" if result.folds else "probe"
        print(f"Kept the {kept} in {result.run / 'model'}, after {clock(result.seconds)}.")
        print(f"{'out of fold' if result.folds else 'validation'}: {describe(result.validation)}")
        print(f"test: {describe(result.test) if result.test else 'this source has no test split'}")
