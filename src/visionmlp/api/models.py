"""`visionmlp.describe_models`, `visionmlp.import_checkpoint` and `visionmlp.bench`"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, NamedTuple

from visionmlp.api import UNSET, PathLike, Size, given, public
from visionmlp.benchmark.results import Results, as_markdown
from visionmlp.benchmark.timing import measure
from visionmlp.config.commands import BenchOptions, Form, ImportOptions, ListingOptions
from visionmlp.core.errors import UserError
from visionmlp.core.files import refuse_overwriting, write_json
from visionmlp.core.naming import command
from visionmlp.importing.converting import convert
from visionmlp.models.cost import quick_cost
from visionmlp.models.registry import VARIANTS


class ModelDescription(NamedTuple):
    name: str
    size: tuple[int, int]
    widths: tuple[int, ...]
    depths: tuple[int, ...]
    parameters: int
    multiply_adds: int  # for one image


@dataclass(frozen=True)
class BenchResult:
    """What `bench` returns. `results` is the content of its JSON file."""

    results: Results

    def rows(self) -> list[dict[str, Any]]:
        """A row for each model, form and input, for `pandas.DataFrame`."""
        return [row.model_dump() for row in self.results.rows]

    def summary(self) -> str:
        """What the command prints."""
        return as_markdown(self.results)


@public(ListingOptions)
def describe_models(
    *words: str, img_size: Size | None = None, channels: int = 3, classes: int = 1000
) -> list[ModelDescription]:
    """The table of `visionmlp models`: our models with their sizes and costs.

    Args:
        words: describe only the models with one of these in the name.
    """
    options = ListingOptions.parse(given(locals(), ListingOptions))
    described = []
    for name, variant in VARIANTS.items():
        if not words or any(word.lower() in name for word in words):
            cost = quick_cost(name, img_size=options.img_size, in_chans=options.channels, num_classes=options.classes)
            stages = variant.architecture({})
            described.append(
                ModelDescription(name, cost.size, stages.widths, stages.depths, cost.parameters, cost.multiply_adds)
            )
    if not described:
        raise UserError(f"No model has {' or '.join(words)} in its name. `{command('models')}` lists them all.")
    return described


@public(ImportOptions)
def import_checkpoint(
    checkpoint: Any,
    out: PathLike,
    *,
    weights: Literal["ema", "plain"] | None = None,
    classes: PathLike | Sequence[str] | None = None,
    model_args: Mapping[str, Any] = UNSET,
    img_size: Size | None = None,
    channels: int | None = None,
    mean: float | Sequence[float] = UNSET,
    std: float | Sequence[float] = UNSET,
    resize: Literal["squash", "pad", "crop"] | None = None,
    crop_fraction: float | None = None,
    interpolation: Literal["bicubic", "bilinear", "lanczos", "nearest"] | None = None,
) -> Path:
    """Turn weights that were trained elsewhere into a model folder, and return that folder.

    Args:
        checkpoint: a checkpoint of timm's train.py, a folder of its `save_for_hf`, a module, or the authors' file of
            Caterpillar, ResNet-SPC, sMLPNet, ViP, DynaMixer, CycleMLP, Hire-MLP, Wave-MLP, Strip-MLP or CCT.
        out: the model folder to make.
    """
    folder = Path(out).expanduser()
    convert(checkpoint, folder, ImportOptions.parse(given(locals(), ImportOptions)))
    return folder


@public(BenchOptions)
def bench(
    models: str | Sequence[str],
    out: PathLike | None = None,
    *,
    forms: Form | Sequence[Form] = UNSET,
    batch_size: int | Sequence[int] = UNSET,
    train: bool = False,
    img_size: Size | None = None,
    run_at: Sequence[Size] = (),
    channels: int = 3,
    classes: int = 1000,
    model_args: Mapping[str, Any] = UNSET,
    rounds: int = 7,
    device: str = "auto",
    precision: Literal["fp32", "bf16"] = "fp32",
    threads: int | None = None,
) -> BenchResult:
    """Measure the speed and memory of models, with random weights.

    Args:
        models: the names of our models or of timm's.
        out: also write every timing to this new JSON file.
    """
    options = BenchOptions.parse(given(locals(), BenchOptions))
    files = [] if out is None else [Path(out).expanduser()]
    refuse_overwriting(*files)
    results = measure([models] if isinstance(models, str) else models, options)
    for file in files:
        refuse_overwriting(file)
        write_json(file, results.model_dump(mode="json"))
    return BenchResult(results)
