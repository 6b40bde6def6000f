"""A sheet of someone else's predictions: a clinician's reading, another tool's scores, or what `predict` printed."""

import filecmp
import os
import re
import zipfile
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import compress, takewhile
from pathlib import Path

import numpy as np

from visionmlp.config.data import DataOptions
from visionmlp.core.errors import UserError, counted, indented, listed
from visionmlp.core.naming import option
from visionmlp.core.spelling import folded
from visionmlp.core.terminal import log
from visionmlp.data import Sample, Source
from visionmlp.data.files.listing import has_image_suffix
from visionmlp.data.for_evaluation import ChosenImages
from visionmlp.data.sources.columns import columns_among, find_columns
from visionmlp.data.sources.delimited import read_delimited
from visionmlp.data.sources.tables import read_workbook
from visionmlp.evaluation.sets import PredictedSet
from visionmlp.inference.classifier import UNFAMILIAR
from visionmlp.inference.patients import IMAGES
from visionmlp.tasks import Task
from visionmlp.tasks.answers import Answer, Sheet
from visionmlp.tasks.outcomes import Outcomes

ImageKey = tuple[str, str]  # the source as it was written, and the image's id

_PROBLEMS_SHOWN = 10


def _read(path: Path) -> tuple[Sheet, int]:
    """With its column of images."""
    if not path.is_file():
        raise UserError(f"The file of predictions {path} does not exist.")
    options = DataOptions.parse({})
    table = read_workbook(path, options) if zipfile.is_zipfile(path) else read_delimited(path, options, None)
    header = table.header
    # What `predict` passed on from a sheet is no answer and no id, whatever its name. Patients' ids name no images.
    if header[:2] == ["id", "prediction"] and header[-1] == UNFAMILIAR and IMAGES not in header:
        header = [*header[:2], *takewhile(lambda name: name.startswith("p_"), header[2:])]
    rows = {number: [*cells, *[""] * (len(header) - len(cells))] for number, cells in table.rows}
    options = DataOptions.parse(dict.fromkeys(("patient_column", "site_column", "split_column"), "none"))
    try:
        image = find_columns(str(path), header, options)["image"][0]
    except UserError as error:
        raise UserError(
            f"{path} needs one column named `image` or `id`, with the images' names. "
            f"The header seems to be {listed(filter(None, header))}."
        ) from error
    return Sheet(path, header, rows, partial(columns_among, header=header)), image


class PredictionFile:
    """A prediction for each image that the file names. `sources` are by the names that the user wrote."""

    def __init__(self, name: str, path: Path, task: Task, sources: Mapping[str, Source]) -> None:
        self.name, self.path = name, path
        sheet, image = _read(path)
        label_map: dict[str, str] = {}
        for source in sources.values():
            label_map.update(source.options.label_map)
        columns = task.answer_columns(sheet, task.classes, task.positive_class, label_map)
        used = [sheet.header[at] for at in columns.decision + columns.scores]
        log.info(f"{path.name}: the predictions are read from {listed(used)}.")
        rows = {number: cells for number, cells in sheet.rows.items() if columns.are_filled(cells)}
        names = [cells[image] for cells in rows.values()]

        answers: dict[ImageKey, Answer] = {}
        problems = []
        for number, name, keys in zip(rows, names, _match_images(path, names, sources), strict=True):
            try:
                answer = columns.answer_in(rows[number])
                if len(keys) > 1:
                    raise UserError(f"{name!r} fits several images, such as {listed([own for _, own in keys], 2)}")
                if keys and answers.setdefault(keys[0], answer) != answer:
                    raise UserError(f"the image {keys[0][1]!r} has another prediction in an earlier row")
            except UserError as error:
                problems.append(f"row {number}: {error}")
        if problems:
            raise UserError(f"{path} has {counted(len(problems), 'problem')}:{indented(problems, _PROBLEMS_SHOWN)}")
        if not answers:
            example = next(sample.id for source in sources.values() for sample in source.manifest.samples)
            raise UserError(
                f"No row of {path} holds a prediction for an image of the data. Its column {sheet.header[image]!r} "
                f"should hold names such as {example!r}."
            )
        self._rows = {key: row for row, key in enumerate(answers)}
        self._answers = columns.completed(*map(np.array, zip(*answers.values(), strict=True)))
        self._has_decisions = bool(columns.decision)

    def sets_of(self, images: Sequence[tuple[str, str, ChosenImages]]) -> list[PredictedSet]:
        """On those images of each set that the file has a prediction for. A set comes with its source and name."""
        sets, (predicted, probabilities, lacks) = [], self._answers
        for source, name, whole in images:
            found = np.array([self._rows.get((source, sample.id), -1) for sample in whole.samples])
            rows, own = np.flatnonzero(found >= 0), found[found >= 0]
            if not len(rows):
                log.warning(f"{self.name} has no prediction for any image of {name} ({whole.chosen}).")
                continue
            reason, unseen = f"{self.path.name} has no prediction for it", np.zeros(len(rows), bool)
            excluded = whole.excluded + [(sample.id, reason) for sample in compress(whole.samples, found < 0)]
            data = replace(whole.subset(rows), excluded=excluded, seen_pictures=unseen, seen_patients=unseen)
            data = replace(data, is_seen_as_whole=False)
            given = data.labels, predicted[own], probabilities[own], data.patients
            outcomes = Outcomes(*given, lacks=lacks, has_own_rule=self._has_decisions)
            sets.append(PredictedSet(self.name, self.path, None, source, name, data, outcomes))
        if not sets:
            raise UserError(
                f"{self.path} has no prediction for the images that are scored. Try {option('split', 'all')}."
            )
        return sets


def _match_images(path: Path, names: Sequence[str], sources: Mapping[str, Source]) -> list[list[ImageKey]]:
    """For each name, the images that it fits best. It may have more or fewer folders, and another extension."""
    by_stem: dict[str, list[tuple[str, Sample]]] = defaultdict(list)
    for written, source in sources.items():
        for sample in source.manifest.samples:
            by_stem[_stem(sample.id)].append((written, sample))
    found, in_other_folder, names_own_folder = [], [], False
    for row, name in enumerate(names):
        steps, by_likeness = _steps(name), defaultdict(list)
        for written, sample in by_stem.get(_stem(name), []):
            inside = whole = _steps(sample.id)
            if isinstance(sample.image, str):
                whole = _steps(sample.image)
            # The folders inside the source must agree. Those above it may differ, as they do on another machine.
            if Path(sample.id).is_absolute() or _shared_folders(inside, steps) == min(len(inside), len(steps)) - 1:
                likeness = sample.id == name, _shared_folders(whole, steps), inside[-1] == steps[-1]
                by_likeness[likeness].append((written, sample.id))
        is_exact, folders, _ = best = max(by_likeness, default=(False, 0, False))
        found.append(by_likeness[best])
        if found[row] and len(steps) > 1:
            if is_exact or folders:
                names_own_folder = True
            else:
                in_other_folder.append(row)

    if names_own_folder:  # Then a row with another folder means another image.
        for row in in_other_folder:
            found[row] = []
    elif in_other_folder:
        pairs = {names[row]: found[row][0] for row in in_other_folder}
        _check_other_folders(path, pairs, sources, has_strangers=not all(found))
    unknown = [name for name, keys in zip(names, found, strict=True) if not keys]
    if unknown:
        log.warning(f"{path} has {counted(len(unknown), 'row')} with no image in the data: {listed(unknown, 3)}.")
    return found


def _check_other_folders(
    path: Path, pairs: Mapping[str, ImageKey], sources: Mapping[str, Source], has_strangers: bool
) -> None:
    """Many sets have a `1.png`. So the files must be the same, or if they are not here, the names all of a source's."""
    files: dict[ImageKey, object] = {}
    for written in {written for written, _ in pairs.values()}:
        files |= {(written, sample.id): sample.image for sample in sources[written].manifest.samples}
    compared = []
    for name, key in pairs.items():
        file = files[key]
        if isinstance(file, str) and os.path.isfile(name):  # noqa: PTH113 (that one can raise)
            compared.append(filecmp.cmp(name, file, shallow=False))
    name, (_, image) = next(iter(pairs.items()))
    is_same_set = all(compared) if compared else not has_strangers and files.keys() == set(pairs.values())
    if not is_same_set:
        raise UserError(
            f"{path} names other folders than the data, so its {name!r} may not be the image {image!r}. "
            "If they are the same images, remove the folders from its names."
        )
    log.info(f"{path} names the same files in other folders, so its {name!r} is taken for {image!r}.")


def _shared_folders(one: Sequence[str], other: Sequence[str]) -> int:
    count = 0
    while count < min(len(one), len(other)) - 1 and one[-2 - count] == other[-2 - count]:
        count += 1
    return count


def _steps(name: str) -> list[str]:
    return [step for step in re.split(r"[/\\:]", folded(name)) if step != "."] or [""]


def _stem(name: str) -> str:
    file = _steps(name)[-1]
    if has_image_suffix(file):
        return file.rpartition(".")[0]
    return file
