"""`visionmlp study`"""

import argparse

import visionmlp
from visionmlp.artifacts.plan_file import packaged_plans, plan_title
from visionmlp.cli.flags import add_options, listing
from visionmlp.config.data import DataOptions, SplitOptions
from visionmlp.config.recipe import AugmentSettings, MachineSettings, ModelSettings, OptimisationSettings
from visionmlp.config.study import StudyOptions
from visionmlp.core.terminal import is_first_process, show


def add_arguments(parser: argparse.ArgumentParser) -> None:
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
    add_options(parser, DataOptions, "reading the data")
    add_options(parser, SplitOptions, "splitting the data")
    add_options(parser, OptimisationSettings, "optimisation")
    add_options(parser, AugmentSettings, "augmentation (0 is off)")
    add_options(parser, MachineSettings, "this machine (may change when a study continues)")


def run(arguments: argparse.Namespace) -> int:
    del arguments.resume
    result = visionmlp.study(**vars(arguments))
    if is_first_process():
        show(result.summary())
    return 1 if result.failures else 0
