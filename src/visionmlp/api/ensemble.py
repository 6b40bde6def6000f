"""`visionmlp.ensemble`"""

import os
from collections.abc import Iterable
from pathlib import Path

from visionmlp.api.arguments import PathLike, public
from visionmlp.core.errors import UserError
from visionmlp.ensembling.run import EnsembleResult, run_ensemble


@public()
def ensemble(models: Iterable[PathLike], out: PathLike) -> EnsembleResult:
    """Join models with the same classes into one, which takes the mean of their calibrated logits.

    Args:
        models: run folders, model folders, `hf-hub:OWNER/NAME` or results of `train`. Any may be an ensemble itself.
        out: a new folder.
    """
    given = list(models) if isinstance(models, Iterable) and not isinstance(models, str) else [models]
    for model in given:
        if not isinstance(model, str | os.PathLike):
            raise UserError(f"An ensemble is made from the models' folders, and not from a {type(model).__name__}.")
    return run_ensemble(given, Path(out).expanduser())
