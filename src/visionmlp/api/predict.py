"""`visionmlp.predict` and `visionmlp.explain`"""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from visionmlp.api.arguments import PathLike, Size, given, public
from visionmlp.config.evaluation import BackendName, ExplainOptions, PredictOptions
from visionmlp.evaluation.names import name_models
from visionmlp.inference import Predictions
from visionmlp.inference.loading import Model, as_classifier

if TYPE_CHECKING:
    from visionmlp.evaluation.explain import Explained


@public(PredictOptions)
def predict(
    model: Model,
    images: Any,
    *,
    skip_unreadable: bool = False,
    device: str = "auto",
    img_size: Size | None = None,
    backend: BackendName | None = None,
    batch_size: int | None = None,
) -> Predictions:
    """One prediction for each image, in order. The result's `rows()` suit pandas.

    Args:
        model: what `load` takes or returns.
        images: paths, PIL images, arrays or tensors: one, a stack, a list or a pandas Series.
        skip_unreadable: leave out an unreadable image with a warning, in place of raising `UserError`.
    """
    options = PredictOptions.parse(given(locals(), PredictOptions))
    classifier = as_classifier(model, options.device, options.img_size, options.backend)
    return classifier.predict(images, options.batch_size, skip_unreadable=skip_unreadable)


@public(ExplainOptions)
def explain(
    models: Model | Iterable[Model] | Mapping[str, Model],
    images: Any,
    out: PathLike,
    *,
    target_class: str | None = None,
    device: str = "auto",
    img_size: Size | None = None,
) -> "list[Explained]":
    """Draw class heat maps and feature maps: a picture for each image, with a row for each model.

    Args:
        models: what `load` takes or returns, but no export; a list of these; or a dict that names them.
        images: as for `predict`.
        out: the folder for the pictures and for explanations.csv, whose rows are returned.
    """
    from visionmlp.evaluation.explain import run_explanation  # It imports torch, which `predict` may not need.

    options = ExplainOptions.parse(given(locals(), ExplainOptions))
    return run_explanation(name_models(models), images, Path(out).expanduser(), options)
