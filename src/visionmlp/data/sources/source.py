"""From what the user calls a source to its manifest."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from visionmlp.config.data import DataOptions
from visionmlp.config.yaml_files import read_yaml
from visionmlp.core.errors import UserError, did_you_mean, listed
from visionmlp.core.files import absolute
from visionmlp.core.naming import option
from visionmlp.core.task_names import CLASSIFICATION, MULTILABEL, REGRESSION, TaskName
from visionmlp.core.terminal import log
from visionmlp.data.findings import Finding, Question
from visionmlp.data.labels import (
    apply_class_order,
    apply_label_map,
    classes_of,
    labels_of,
    natural_order,
    unify_spellings,
)
from visionmlp.data.manifest import Manifest
from visionmlp.data.sources import builtin
from visionmlp.data.sources.joining import distinct_names, is_joined, join, joined_origin, origins_in
from visionmlp.data.sources.label_lists import is_row, read_label_lists
from visionmlp.data.sources.leaving_out import leave_out, report_left_out
from visionmlp.data.sources.listing import archive_of
from visionmlp.data.sources.measurements import read_measurements
from visionmlp.data.sources.other_targets import check_labels, evident_task
from visionmlp.data.sources.patients import find_patients, number_patients_per_site
from visionmlp.data.sources.readers import KINDS, READERS, reader_of

_YAML_SUFFIXES = (".yaml", ".yml")


@dataclass(frozen=True, eq=False, repr=False)
class Source:
    """Labelled images, with the options for reading them."""

    origin: str  # what the user named: a built-in name or an absolute path; for an object, its kind in <>
    data: Any  # a built-in name, a Path or a Python object; a YAML file's is what it points to
    options: DataOptions
    given_options: DataOptions  # without those of a YAML file, which is read again when a run resumes
    for_new_run: bool = True  # otherwise a `Question` is only a warning

    @property
    def location(self) -> str:
        """Where the data lies. A run stores this."""
        return self.origin if is_in_memory(self.origin) else str(self.data)

    @property
    def name(self) -> str:
        if is_in_memory(self.origin):
            return self.origin.strip("<>")
        path = Path(self.origin)
        return path.name if path.is_dir() else path.stem

    @cached_property
    def manifest(self) -> Manifest:
        manifest, unused = self._read()
        is_open = not (self.options.task or self.options.class_order)
        if is_open and (task := evident_task(manifest.samples, self.for_new_run)) != CLASSIFICATION:
            manifest, unused = replace(self, options=self.options.model_copy(update={"task": task}))._read()
        if unused:
            labels = listed(natural_order(classes_of(manifest, manifest.samples)))
            manifest.findings.append(Finding(f"The label map names {listed(unused)}, but {self.name} has {labels}."))
        if manifest.task == CLASSIFICATION:
            unify_spellings(manifest)
        manifest.findings += report_left_out(manifest, self.options)
        if self.options.class_order and manifest.task == CLASSIFICATION:
            apply_class_order(manifest, self.options.class_order)
        elif is_open and manifest.task == CLASSIFICATION:
            manifest.findings += check_labels(self.name, manifest.samples)
        if not self.for_new_run:
            for index, finding in enumerate(manifest.findings):
                if isinstance(finding, Question):
                    manifest.findings[index] = replace(finding, fatal=False)
        return manifest

    def for_model_of(self, task: TaskName) -> "Source":
        """This source with its labels read as a model's task needs them."""
        if self.options.task not in (None, task):
            raise UserError(f"The model's task is {task}, so it cannot take {option('task', self.options.task)}.")
        # A study scores the source that it has read for training, and need not read it again.
        if self.options.task or ("manifest" in vars(self) and self.manifest.task == task):
            return self
        if task == CLASSIFICATION:
            return replace(self, for_new_run=False)
        options, given = (own.model_copy(update={"task": task}) for own in (self.options, self.given_options))
        return replace(self, options=options, given_options=given)

    def as_joined(self, name: str) -> "Source":
        """This source with the ids, patients and site that it has when it is joined to others under `name`."""
        given = self.data if is_in_memory(self.origin) else self.origin
        return replace(_join({name: given}, self.given_options), for_new_run=self.for_new_run)

    def _read(self, is_own_site: bool = False) -> tuple[Manifest, list[str]]:
        """The manifest, and the entries of the label map that named no label."""
        options = self.options
        manifest = reader_of(self.data).read(self.data, options)
        if not (manifest.samples or manifest.findings or manifest.excluded):
            raise UserError(f"{self.origin} holds no images.")
        is_table = bool(manifest.reading)
        if not is_table and not is_own_site:
            manifest.findings += self._idle_options()
        unused = _read_labels(manifest, options)
        find_patients(manifest, options)
        if options.patients_per_site and manifest.samples:
            if manifest.patient_ids and any(sample.site for sample in manifest.samples):
                number_patients_per_site(manifest)
            elif is_table and not is_own_site:
                raise UserError(f"{option('patients_per_site')} needs a patient and a site column in {self.origin}.")
        return manifest, unused

    def _idle_options(self) -> list[Finding]:
        asked = self.options.model_dump(exclude_defaults=True)
        if self.options.is_off("patient"):  # That also speaks of file names and DICOM headers.
            del asked["patient_column"]
        idle = [option(name) for name in asked if name.endswith("_column") or name == "images"]
        return [Finding(f"{self.name} is not a sheet, so it ignores {', '.join(idle)}.")] if idle else []


class _Joined(Source):
    """Its `data` is what the user gave for each source, by name."""

    @property
    def location(self) -> str:
        return self.origin

    @property
    def name(self) -> str:
        return " + ".join(self.data)

    def _read(self, is_own_site: bool = False) -> tuple[Manifest, list[str]]:
        manifests, unused = {}, []
        idle = set(self.options.label_map)  # An entry of the command's label map may be meant for one source alone.
        for name, given in self.data.items():
            manifests[name], own = find_source(given, self.options)._read(is_own_site=True)
            idle.intersection_update(own)
            unused += [key for key in own if key not in self.options.label_map]
        return join(manifests, self.options.patients_per_site), [*sorted(idle), *unused]


def _read_labels(manifest: Manifest, options: DataOptions) -> list[str]:
    """Gives the entries of the label map that named no label."""
    manifest.task = options.task or CLASSIFICATION
    if options.task and options.task != MULTILABEL and any(map(is_row, set(labels_of(manifest.samples)))):
        raise UserError(f"These images have several labels each, which needs {option('task', MULTILABEL)}.")
    if options.task == MULTILABEL:
        leave_out(manifest, options)
        return read_label_lists(manifest, options.label_map)
    unused = apply_label_map(manifest, options.label_map)
    leave_out(manifest, options)
    if options.task == REGRESSION:
        read_measurements(manifest)
    return unused


def is_in_memory(origin: str) -> bool:
    """Whether a source was a Python object, which only its owner can give again."""
    return origin.startswith("<")


def is_source(data: Any) -> bool:
    """Whether `data` is one source, and not a collection of them."""
    return isinstance(data, os.PathLike) or any(reader.accepts(data) for reader in READERS)


def find_source(given: Any, options: DataOptions) -> Source:
    """A list of sources, or a dict that names them, gives one joined source."""
    if isinstance(given, str) and is_joined(given):
        given = origins_in(given)
    if isinstance(given, Mapping) and given:
        return _join(given, options)
    if isinstance(given, list | tuple) and given and not is_source(given) and all(map(is_source, given)):
        sources: dict[object, tuple[Any, Source]] = {}
        for one in given:  # The same source twice counts once.
            source = find_source(one, options)
            sources.setdefault(id(one) if is_in_memory(source.origin) else source.origin, (one, source))
        several, found = zip(*sources.values(), strict=True)
        names = distinct_names([source.name for source in found], [source.origin for source in found])
        return _join(dict(zip(names, several, strict=True)), options) if len(found) > 1 else found[0]
    if not isinstance(given, str | os.PathLike):
        return Source(f"<{reader_of(given).kind}>", given, options, options)
    data = _locate(given, Path())
    if isinstance(data, str) or data.is_dir() or data.suffix.lower() not in _YAML_SUFFIXES:
        return Source(str(data), data, options, options)

    settings = read_yaml(data)
    target = settings.pop("data", None)
    if not isinstance(target, str) or target.lower().endswith(_YAML_SUFFIXES):
        raise UserError(f"{data} needs a line `data: ...` with a folder, a sheet, an .npz file or a built-in set.")
    own = DataOptions.parse({name: value for name, value in settings.items() if value is not None}, data)
    # The file speaks of this source alone, and the command's options of all its sources. So the file wins.
    changes = own.model_dump(exclude_unset=True) | {"label_map": options.label_map | own.label_map}
    if own.images is not None:
        changes["images"] = str(absolute(own.images.replace("\\", "/"), data.parent))
    try:
        located = _locate(target.replace("\\", "/"), data.parent)
    except UserError as error:
        raise UserError(f"{data}: {error}") from None
    # A run must keep the order of its classes, so that is stored even where it came from the file.
    stored = options.model_copy(update={"class_order": own.class_order or options.class_order})
    return Source(str(data), located, options.model_copy(update=changes), stored)


def _join(given: Mapping[Any, Any], options: DataOptions) -> Source:
    if misfits := [str(name) for name in given if not str(name) or "/" in str(name)]:
        raise UserError(f"The name of a source starts its images' ids, so it cannot be {listed(misfits)}.")
    sources = {str(name): find_source(one, options) for name, one in given.items()}
    orders = {source.options.class_order for source in sources.values()} - {()}
    if len(orders) > 1:
        raise UserError(f"The sources {listed(sources)} differ in their class_order. Give all the same.")
    tasks = {source.options.task for source in sources.values()} - {None}
    if len(tasks) > 1:
        raise UserError(f"The sources {listed(sources)} differ in their task. Give all the same.")
    options = options.model_copy(update={"class_order": next(iter(orders), ()), "task": next(iter(tasks), None)})
    origin = joined_origin({name: source.origin for name, source in sources.items()})
    data = {name: one.data if is_in_memory(one.origin) else one.origin for name, one in sources.items()}
    return _Joined(origin, data, options, options)


def _locate(source: str | os.PathLike[str], base: Path) -> str | Path:
    path = absolute(source, base)
    exists = source != "" and os.path.exists(path)  # noqa: PTH110 (that one can raise)
    if isinstance(source, str) and (name := builtin.builtin_named(source)):
        if exists and source != name:
            return path
        if exists:
            log.warning(f"Using the built-in set {name}. For the folder of that name, write ./{name}")
        return name
    if not exists and archive_of(path):
        return path
    if not exists:
        hint = did_you_mean(os.fspath(source), builtin.builtin_sources())
        raise UserError(f"{os.fspath(source)!r} does not exist.{hint} A source is {KINDS}, such as digits.")
    if not (path.is_file() or path.is_dir()):  # Opening a named pipe would wait for ever.
        raise UserError(f"{path} is a pipe or a device. Save what it gives as a file.")
    return path
