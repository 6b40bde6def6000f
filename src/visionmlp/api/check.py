"""`visionmlp.check`"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from visionmlp.api.arguments import UNSET, PathLike, Size, given, public
from visionmlp.config.data import DataOptions, SplitOptions
from visionmlp.config.recipe import Recipe
from visionmlp.core.errors import UserError
from visionmlp.core.files import refuse_overwriting
from visionmlp.core.naming import option
from visionmlp.data import PreprocessingRequest, find_source
from visionmlp.data.audit.contact_sheet import write_contact_sheet
from visionmlp.data.audit.run import audit_source
from visionmlp.data.audit.summary import summarize
from visionmlp.data.findings import Finding
from visionmlp.data.manifest import SPLITS
from visionmlp.data.splits.record import SplitRow
from visionmlp.images.preprocessing import Resize
from visionmlp.tasks import task_for

# The default model's size_range, which would take seconds to look up, since that imports torch.
DEFAULT_SIZE_RANGE = (1, 64)


@dataclass(frozen=True)
class CheckResult:
    """What `check` returns. `train` would stop at any of the `errors`, and only print the `warnings`."""

    classes: tuple[str, ...]
    errors: list[Finding]
    warnings: list[Finding]
    contact_sheet: Path | None
    _rows: list[SplitRow] = field(repr=False)
    _summary: str = field(repr=False)

    def rows(self) -> list[dict[str, str]]:
        """Each image with the split that `train` would put it in, for `pandas.DataFrame`."""
        return [row._asdict() for row in self._rows]

    def summary(self) -> str:
        """What the command prints."""
        return self._summary


@public(DataOptions, SplitOptions)
def check(
    data: Any,
    *,
    contact_sheet: PathLike | None = None,
    model: str | None = None,
    img_size: Size | None = None,
    channels: Literal[1, 3] | None = None,
    resize: Resize | None = None,
    seed: int = 0,
    images: PathLike | None = None,
    image_column: str | Sequence[str] | None = None,
    label_column: str | Sequence[str] | None = None,
    patient_column: str | None = None,
    site_column: str | None = None,
    split_column: str | None = None,
    worksheet: str | None = None,
    label_map: Mapping[Any, Any] = UNSET,
    class_order: Sequence[Any] = (),
    patient_pattern: str | None = None,
    exclude: str | Sequence[str] = (),
    skip_unlabelled: bool = False,
    encoding: str | None = None,
    patients_per_site: bool = False,
    skip_unreadable: bool = False,
    cache_gb: float | None = None,
    holdout_site: str | None = None,
    allow_shared_patients: bool = False,
    train_share: float = 1.0,
) -> CheckResult:
    """Audit a data set before training: read it, split it, and look for what would spoil a result.

    Args:
        data: what `train` takes as data.
        contact_sheet: a new .png file, for a page of images as the model will get them.
        model: the name of the model that you will train, which limits the input's size.
        img_size: as you will train.
        channels: as you will train.
        resize: as you will train.
        seed: decides the split.
    """
    settings = given(locals(), Recipe, DataOptions, SplitOptions)
    reading, splitting, recipe = DataOptions.take(settings), SplitOptions.take(settings), Recipe.take(settings)
    page = None if contact_sheet is None else Path(contact_sheet).expanduser()
    if page:
        if page.suffix.lower() != ".png":
            raise UserError(f"{option('contact_sheet')} must name a .png file, not {page}.")
        refuse_overwriting(page, setting="contact_sheet")
    sides = DEFAULT_SIZE_RANGE
    if recipe.model is not None:
        from visionmlp.models import size_range

        sides = size_range(recipe.model)
    audit = audit_source(find_source(data, reading), splitting, PreprocessingRequest.of(recipe, sides), recipe.seed)
    rows = audit.rows_of(*SPLITS)
    if page and rows:
        write_contact_sheet(page, audit.scan.image_set(rows, task_for(audit.classes), audit.preprocessing))
    errors = [finding for finding in audit.findings if finding.fatal]
    warnings = [finding for finding in audit.findings if not finding.fatal]
    return CheckResult(audit.classes, errors, warnings, page if rows else None, audit.record.rows, summarize(audit))
