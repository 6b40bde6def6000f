"""`visionmlp export`: convert, check, perhaps quantise, and only then write."""

import os
from dataclasses import replace
from pathlib import Path

import onnx

from visionmlp.config.data import DataOptions
from visionmlp.config.export import ExportOptions
from visionmlp.core.errors import UserError
from visionmlp.core.files import write_bytes
from visionmlp.core.naming import flag
from visionmlp.core.terminal import log
from visionmlp.exporting.checking import check_agreement
from visionmlp.exporting.graph import to_onnx
from visionmlp.exporting.int8_cost import describe_cost
from visionmlp.exporting.int8_data import read_int8_data
from visionmlp.exporting.quantization import quantize
from visionmlp.inference import Classifier, load
from visionmlp.inference.exported import SUFFIX, is_export, open_export, serialize
from visionmlp.models.families.medmlp import MedMLP
from visionmlp.speed.fusion import fuse


def export(path: Path, out: Path, options: ExportOptions, reading: DataOptions) -> str:
    """Write `out`, and return what to tell the user of it."""
    _check_request(path, out, options, reading)
    model = load(path, "cpu", options.img_size)
    data = read_int8_data(model, options, reading) if options.int8 else None
    is_free = isinstance(getattr(model.model, "architecture", None), MedMLP)
    log.info(f"Converting {model.about['architecture']} to ONNX.")
    try:
        graph, gap = _checked_graph(model, out, is_free)
    except UserError as error:
        raise UserError(f"Cannot export {path}: {str(error).rstrip('.')}. Nothing was written.") from error
    content = serialize(graph, model, "float32")
    lines = [f"In float32, its probabilities are within {max(gap, 1e-7):.0e} of the model's."]
    if data:
        log.info("Quantising.")
        exact = open_export(content, out)
        content = serialize(quantize(graph, data.calibration_batches()), model, "int8")
        lines += describe_cost(exact, open_export(content, out), data)
    _refuse_overwriting(out)  # again: another export may have ended meanwhile
    write_bytes(out, content)
    height, width = model.preprocessing.size
    sizes = f"{height}×{width} px" + (" or any other size" if is_free else "")
    precision = "int8" if data else "float32"
    return "\n".join([f"Wrote {out}: {precision}, {len(content) / 1e6:.2f} MB, for images of {sizes}.", *lines])


def _checked_graph(model: Classifier, out: Path, is_free: bool) -> tuple[onnx.ModelProto, float]:
    """The graph, and the largest difference in a probability between it and the ordinary module."""
    height, width = size = model.preprocessing.size
    graph = to_onnx(fuse(model.model, traceable=True), (model.preprocessing.channels, *size), is_free)
    content = serialize(graph, model, "float32")
    gaps = [check_agreement(model, open_export(content, out))]
    # One side shrinks and the other grows, since AdaFC blends its weights differently in the two cases.
    for other in [(height // 2 + 1, width + 5), (height + 3, width // 3 + 1)] if is_free else []:
        resized = replace(model, preprocessing=replace(model.preprocessing, size=other))
        gaps.append(check_agreement(resized, open_export(content, out, other)))
    return graph, max(gaps)


def _check_request(path: Path, out: Path, options: ExportOptions, reading: DataOptions) -> None:
    if is_export(path):
        raise UserError(f"{path} is an export already. Give its run or model folder.")
    if out.suffix.lower() != SUFFIX:
        raise UserError(f"--out must name a file that ends in {SUFFIX}, not {out}.")
    unused = sorted((options.model_fields_set & {"data", "calibration_images"}) | reading.model_fields_set)
    if unused and not options.int8:
        raise UserError(f"{flag(unused[0])} is for --int8 only. Add --int8, or leave it out.")
    _refuse_overwriting(out)


def _refuse_overwriting(out: Path) -> None:
    if os.path.lexists(out):
        raise UserError(f"{out} exists, and is never overwritten. Give another --out, or remove it.")
    nearest = next(folder for folder in out.absolute().parents if os.path.lexists(folder))
    if not (nearest.is_dir() and os.access(nearest, os.W_OK)):
        raise UserError(f"Cannot write in {nearest}. Give another --out.")
