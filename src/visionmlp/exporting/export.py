"""`export`: convert, check, perhaps quantise, and only then write."""

import copy
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import onnx
from torch import nn

from visionmlp.artifacts.locating import EXPORT_SUFFIX, is_export
from visionmlp.artifacts.onnx_file import serialize_export, side_by_side
from visionmlp.config.commands import ExportOptions
from visionmlp.config.data import DataOptions
from visionmlp.core.errors import UserError
from visionmlp.core.files import refuse_overwriting, write_bytes
from visionmlp.core.naming import option
from visionmlp.core.terminal import log
from visionmlp.exporting.checking import check_agreement
from visionmlp.exporting.graph import to_onnx
from visionmlp.exporting.int8 import Int8Cost, measure_cost, read_int8_data
from visionmlp.exporting.quantization import quantize
from visionmlp.inference import Classifier
from visionmlp.inference.loading import Model, as_classifier, check_is_model, open_export
from visionmlp.inference.torch_backend import TorchBackend
from visionmlp.models.families.medmlp import MedMLP
from visionmlp.models.wrappers import Ensemble
from visionmlp.speed.fusion import fuse


@dataclass(frozen=True)
class ExportResult:
    """What `export` returns. It can be passed wherever a model's path goes."""

    path: Path
    megabytes: float
    size: tuple[int, int]
    takes_any_size: bool
    largest_difference: float  # in a probability, between the model and its float32 graph
    int8: Int8Cost | None = field(repr=False)
    outputs: str = field(default="probabilities", repr=False)  # what `largest_difference` is about

    def __fspath__(self) -> str:
        return str(self.path)

    def summary(self) -> str:
        """What the command prints."""
        sizes = f"{self.size[0]}×{self.size[1]} px"
        if self.takes_any_size:
            sizes += " or any other size"
        lines = [
            f"Wrote {self.path}: {'int8' if self.int8 else 'float32'}, {self.megabytes:.2f} MB, for images of {sizes}.",
            f"In float32, its {self.outputs} are within {max(self.largest_difference, 1e-7):.0e} of the model's.",
        ]
        if self.int8:
            lines += self.int8.lines()
        return "\n".join(lines)


def run_export(given: Model, out: Path, data: Any, options: ExportOptions, reading: DataOptions) -> ExportResult:
    _check_request(given, out, data, options, reading)
    model = as_classifier(given, "cpu", options.img_size)
    model = replace(model, card=model.card.described_by(options))
    int8_data = read_int8_data(model, data, reading, options.calibration_images) if options.int8 else None
    parts = []
    for part in model.parts:
        network = copy.deepcopy(part.model).cpu()  # A caller's own module may be on a GPU, and must stay there.
        parts.append(replace(part, backends=[TorchBackend(network)]))
    is_free = len(parts) == 1 and is_medmlp(parts[0].model)
    log.info(f"Converting {model.card.architecture} to ONNX.")
    try:
        graphs = []
        for part in parts:
            shape = (part.preprocessing.channels, *part.preprocessing.size)
            graphs.append(to_onnx(fuse(part.model, traceable=True), shape, is_free, bool(part.card.ood_statistics)))
        content = _serialized(graphs, model, "float32")
        difference = _largest_difference(parts, content, out, is_free)
    except UserError as error:
        raise UserError(f"Cannot export {model.path}: {str(error).rstrip('.')}. Nothing was written.") from error
    cost = None
    if int8_data:
        log.info("Quantising.")
        exact = open_export(content, out)
        for index, part in enumerate(parts):
            graphs[index] = quantize(graphs[index], int8_data.calibration_batches(part))
        content = _serialized(graphs, model, "int8")
        cost = measure_cost(exact, open_export(content, out), int8_data)
    refuse_overwriting(out)
    write_bytes(out, content)
    outputs = model.task.words.values
    return ExportResult(out, len(content) / 1e6, model.preprocessing.size, is_free, difference, cost, outputs)


def is_medmlp(network: nn.Module) -> bool:
    if isinstance(network, Ensemble):
        return all(map(is_medmlp, network.members))
    return isinstance(getattr(network, "architecture", None), MedMLP)


def _serialized(graphs: list[onnx.ModelProto], model: Classifier, precision: str) -> bytes:
    whole = copy.deepcopy(side_by_side(graphs))  # The graphs keep their features as outputs, for the quantiser.
    return serialize_export(whole, model.card.model_copy(update={"precision": precision}))


def _largest_difference(parts: list[Classifier], content: bytes, out: Path, is_free: bool) -> float:
    """In a probability, between the export and the ordinary module."""
    differences = list(map(check_agreement, parts, open_export(content, out).parts))
    if is_free:
        (model,) = parts
        height, width = model.preprocessing.size
        # One side shrinks and the other grows, since AdaFC blends its weights differently in the two cases.
        for size in ((height // 2 + 1, width + 5), (height + 3, width // 3 + 1)):
            resized = replace(model, card=model.card.at_size(size, "to check it"))
            differences.append(check_agreement(resized, open_export(content, out, size)))
    return max(differences)


def _check_request(given: Model, out: Path, data: Any, options: ExportOptions, reading: DataOptions) -> None:
    if not isinstance(given, Classifier) and is_export(check_is_model(given)):
        raise UserError(f"{given} is an export already. Give its run or model folder.")
    if out.suffix.lower() != EXPORT_SUFFIX:
        raise UserError(f"{option('out')} must name a file that ends in {EXPORT_SUFFIX}, not {out}.")
    for_int8 = [
        *options.model_dump(exclude_defaults=True, include={"calibration_images"}),
        *reading.model_dump(exclude_defaults=True),
    ]
    if data is not None:
        for_int8.insert(0, "data")
    if for_int8 and not options.int8:
        raise UserError(f"{option(for_int8[0])} is for {option('int8', True)} only. Add that, or leave it out.")
    refuse_overwriting(out)
