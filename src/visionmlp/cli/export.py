"""`visionmlp export`: one ONNX file, and on standard output what it is."""

import argparse
from pathlib import Path

from visionmlp.cli.flags import add_options
from visionmlp.config.data import DataOptions
from visionmlp.config.export import ExportOptions


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", type=Path, help="a run folder or model folder")
    parser.add_argument("--out", metavar="FILE.onnx", type=Path, required=True, help="the file to write")
    add_options(parser, ExportOptions, "exporting")
    add_options(parser, DataOptions, "reading the data, for --int8")


def run(arguments: argparse.Namespace) -> None:
    from visionmlp.inference.onnx_backend import require_onnx

    options, reading = ExportOptions.take(vars(arguments)), DataOptions.take(vars(arguments))
    require_onnx("onnx", "onnxruntime", "onnxscript")

    from visionmlp.exporting.run import export

    print(export(arguments.model.expanduser(), arguments.out.expanduser(), options, reading))
