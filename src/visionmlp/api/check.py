"""`visionmlp.check`"""

import os
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Unpack

from visionmlp.api import UNSET, DataKeywords, PathLike, Size, given, public
from visionmlp.artifacts.recipe_file import AUTO, override, read_chain
from visionmlp.config.data import DataOptions, SplitOptions
from visionmlp.config.recipe import DEFAULT_MODEL, Recipe
from visionmlp.core.errors import UserError
from visionmlp.core.files import refuse_overwriting
from visionmlp.core.findings import Finding
from visionmlp.core.naming import option
from visionmlp.core.terminal import log
from visionmlp.data import PreprocessingRequest, find_source
from visionmlp.data.audit.auditing import Audit, audit_source, training_shapes
from visionmlp.data.audit.contact_sheet import write_contact_sheet
from visionmlp.data.audit.shortcuts import audit_shortcuts
from visionmlp.data.audit.summary import coverage_of, summarize
from visionmlp.data.choosing_preprocessing import with_statistics
from visionmlp.data.manifest import SPLITS
from visionmlp.data.splits.record import SplitRow
from visionmlp.images.preprocessing import Preprocessing, Resize, Standardize
from visionmlp.training.auto import Machine, with_choice

# The default model's size_range, which would take seconds to look up, since that imports torch.
DEFAULT_SIZE_RANGE = (1, 64)


@dataclass(frozen=True)
class CheckResult:
    """What `check` returns. `train` would stop at any of the `errors`, but at none of the `warnings`."""

    classes: tuple[str, ...]
    errors: list[Finding]
    warnings: list[Finding]
    contact_sheet: Path | None
    shortcuts: dict[str, float]  # the AUROC of each cue, such as the stored size, that varies
    checked: list[str]
    not_checked: list[str]
    _rows: list[SplitRow] = field(repr=False)
    _summary: str = field(repr=False)

    def rows(self) -> list[dict[str, str]]:
        """Each image with the split that `train` would put it in, for `pandas.DataFrame`."""
        return [row._asdict() for row in self._rows]

    def summary(self) -> str:
        """What the command prints."""
        return self._summary


@public(Recipe, DataOptions, SplitOptions)
def check(
    data: Any,
    *,
    contact_sheet: PathLike | None = None,
    recipe: str | Path | None = None,
    model: str | None = UNSET,
    init: PathLike | None = UNSET,
    pretrained: bool = UNSET,
    img_size: Size | None = UNSET,
    channels: int | None = UNSET,
    bands: Sequence[int] | str = UNSET,
    show_bands: Sequence[int] | str = UNSET,
    frame: int | None = UNSET,
    resize: Resize | None = UNSET,
    standardize: Standardize | None = UNSET,
    crop_fraction: float | None = UNSET,
    intensity: str | tuple[float, float] | None = UNSET,
    seed: int = UNSET,
    holdout_site: str | None = None,
    allow_shared_patients: bool = False,
    train_share: float = 1.0,
    split_seed: int = 0,
    validation: bool = True,
    **reading: Unpack[DataKeywords],
) -> CheckResult:
    """Audit a data set before training: read it, split it, and look for what would spoil a result.

    Args:
        data: what `train` takes as data.
        contact_sheet: a new .png file, for a page of images as the model will get them.
        recipe: the name or file of the recipe that you will train with. The keywords override it.
        model: the name of the model that you will train, which limits the input's size.
        seed: as you will train. It changes nothing here.
    """
    settings = given(locals(), Recipe, SplitOptions)
    options, splitting = DataOptions.parse(reading), SplitOptions.take(settings)
    chain = read_chain(str(recipe or AUTO))
    chosen = override(chain.resolve(), settings)
    page = None if contact_sheet is None else Path(contact_sheet).expanduser()
    if page:
        if page.suffix.lower() != ".png":
            raise UserError(f"{option('contact_sheet')} must name a .png file, not {page}.")
        if os.path.lexists(page):
            refuse_overwriting(page, setting="contact_sheet")

    source = find_source(data, options)
    if chain.is_open:  # Only torch could tell what this machine has, so we assume a usual one.
        shapes = training_shapes(source, splitting)
        chain = with_choice(chain, settings, len(source.manifest.samples), shapes, Machine())
        chosen = override(chain.resolve(), settings)
    is_packaged = not (chain.files or settings.keys() & {"model", "init"})
    audit = audit_source(source, splitting, _request(chosen, is_packaged))
    shortcuts = audit_shortcuts(audit)
    findings = audit.findings + shortcuts.findings
    coverage = coverage_of(audit, shortcuts)
    if page:
        page = _draw(page, audit)
    return CheckResult(
        classes=audit.classes,
        errors=[finding for finding in findings if finding.fatal],
        warnings=[finding for finding in findings if not finding.fatal],
        contact_sheet=page,
        shortcuts=shortcuts.scores,
        checked=coverage.checked,
        not_checked=coverage.not_checked,
        _rows=audit.record.rows,
        _summary=summarize(audit, shortcuts, findings, coverage, page),
    )


def _request(recipe: Recipe, has_packaged_model: bool) -> PreprocessingRequest:
    if has_packaged_model and recipe.img_size and (recipe.pretrained or "." in (recipe.model or "")):
        # Those weights all take 8-bit colour, and their mean and deviation change nothing in an audit.
        colour = Preprocessing(recipe.img_size, 3, mean=(0.5,) * 3, std=(0.25,) * 3)
        return PreprocessingRequest.of(recipe, DEFAULT_SIZE_RANGE, colour)
    if recipe.model in (None, DEFAULT_MODEL) and not recipe.init and not recipe.pretrained:
        return PreprocessingRequest.of(recipe, DEFAULT_SIZE_RANGE)
    from visionmlp.models import size_range
    from visionmlp.training.setup import starting_point

    name, _, base = starting_point(recipe)
    return PreprocessingRequest.of(recipe, size_range(name), base)


def _draw(page: Path, audit: Audit) -> Path | None:
    """The contact sheet, if it could be written. The audit stands without it."""
    rows = audit.rows_of(*SPLITS)
    if not rows:
        return None
    images = audit.scan.image_set(rows, audit.task, audit.preprocessing)
    if audit.preprocessing.floats:  # Floats are shown by their mean and deviation.
        images = replace(images, preprocessing=with_statistics(audit.preprocessing, images))
    try:
        write_contact_sheet(page, images, [audit.strata[row] for row in rows])
    except UserError as error:
        log.warning(f"There is no contact sheet. {error} Name another place with {option('contact_sheet')}.")
        return None
    return page
