"""From what the user calls a source to its manifest."""

import os
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import chain
from pathlib import Path
from typing import Any

from visionmlp.config.data import DataOptions
from visionmlp.config.yaml_files import read_yaml
from visionmlp.core.errors import UserError, counted, did_you_mean, listed
from visionmlp.core.files import absolute
from visionmlp.core.findings import Finding, Question
from visionmlp.core.naming import option
from visionmlp.core.spelling import natural_order
from visionmlp.core.task_names import CLASSIFICATION
from visionmlp.core.terminal import log
from visionmlp.data.files.listing import archive_of
from visionmlp.data.labelling import label_column, label_images, tell_task
from visionmlp.data.manifest import Manifest, Sample, classes_of, labels_of
from visionmlp.data.sources import builtin
from visionmlp.data.sources.folders import use_split_of_paths
from visionmlp.data.sources.joining import is_joined, join, joined_origin, origins_in
from visionmlp.data.sources.leaving_out import EXCLUDED_ON_REQUEST, is_excluded, report_left_out
from visionmlp.data.sources.patients import find_patients, merge_spellings, patient_at_site, use_suspected_ids
from visionmlp.data.sources.readers import KINDS, READERS, reader_of
from visionmlp.tasks import TASKS, Task
from visionmlp.tasks.labels import BLANK, LabelColumn, Precedent

YAML_SUFFIXES = (".yaml", ".yml")


@dataclass(frozen=True, eq=False, repr=False)
class Source:
    """Labelled images, with the options for reading them."""

    origin: str  # what the user named: a built-in name or an absolute path; for an object, its kind in <>
    data: Any  # a built-in name, a Path (a YAML file's is what it points to), an object, or several of these by name
    options: DataOptions
    given_options: DataOptions  # without those of a YAML file, which is read again when a run resumes
    for_new_run: bool = True  # otherwise a `Question` is only a warning
    model_task: Task | None = None  # of a model that exists already
    precedent: Precedent = field(default_factory=Precedent)

    @property
    def location(self) -> str:
        """Where the data lies. A run stores this."""
        if is_in_memory(self.origin) or is_joined(self.origin):
            return self.origin
        return str(self.data)

    @property
    def name(self) -> str:
        if is_joined(self.origin):
            return " + ".join(self.data)
        if is_in_memory(self.origin):
            return self.origin.strip("<>")
        path = Path(self.origin)
        return path.name if path.is_dir() else path.stem

    @cached_property
    def manifest(self) -> Manifest:
        """Read the cells, tell the task, have it read the labels, and join the sources if there are several."""
        manifests = {part: part._read() for part in self._parts()}
        columns = [label_column(part._title, own, part.options, self.precedent) for part, own in manifests.items()]

        task = self.model_task.name if self.model_task else self.options.task
        if self.options.class_order or self.precedent.stored:  # A run has stored its task, unless it is this one.
            task = task or CLASSIFICATION
        findings: list[Finding] = []
        if task is None:
            task, findings = tell_task(self.name, columns)
        labels = TASKS[task].labels
        order, found = labels.read(columns)
        for manifest, column in zip(manifests.values(), columns, strict=True):
            label_images(manifest, column, labels)
            manifest.task = task

        manifest = self._finish(manifests)
        manifest.task, manifest.class_order = task, order
        manifest.findings += found + findings
        manifest.findings += _idle_entries(self.name, columns, manifest)
        for index, finding in enumerate(manifest.findings):
            if isinstance(finding, Question) and not self.for_new_run:
                manifest.findings[index] = replace(finding, fatal=False)
        return manifest

    def without_labels(self) -> Manifest:
        """Every image, with its patient, site and split. No label is read, and the source need have none."""
        manifests = {part: part._read(with_labels=False) for part in self._parts()}
        for part, manifest in manifests.items():
            label_images(manifest, LabelColumn(part._title, {}), None)
        return self._finish(manifests)

    def for_model(self, task: Task) -> "Source":
        """This source with its labels read for a model: as its task needs them, and in its spelling."""
        if self.options.task not in (None, task.name):
            raise UserError(f"The model's task is {task.name}, so it cannot take {option('task', self.options.task)}.")
        precedent = self.precedent._replace(classes=task.classes)
        source = replace(self, for_new_run=False, model_task=task, precedent=precedent)
        # A study scores the source that it has read for training, and need not read it again.
        read = vars(self).get("manifest")
        is_sound = read and not any(finding.fatal for finding in read.findings)
        if read and is_sound and (read.task, classes_of(read, read.samples)) == (task.name, task.classes):
            vars(source)["manifest"] = read
        return source

    def for_run(self, labels: Iterable[str], outputs: int | None = None) -> "Source":
        """This source for a run that resumes, whose split.csv has these labels, and whose network so many outputs."""
        return replace(self, for_new_run=False, precedent=Precedent((), frozenset(labels), outputs))

    def refuse_unknown_labels(self, samples: Iterable[Sample]) -> None:
        """Only those that are to be scored must have labels that the model knows."""
        if self.model_task:
            self.model_task.labels.refuse_unknown(self.origin, labels_of(samples), self.model_task.classes)

    def as_joined(self, name: str) -> "Source":
        """This source with the ids, patients and site that it has when it is joined to others under `name`."""
        joined = find_source({name: self._given}, self.given_options)
        return replace(joined, for_new_run=self.for_new_run, model_task=self.model_task, precedent=self.precedent)

    @property
    def _given(self) -> Any:
        """What finds this source again."""
        return self.data if is_in_memory(self.origin) else self.origin

    @property
    def _title(self) -> str:
        if is_in_memory(self.origin):
            return f"The {self.name} source"
        return self.location

    @cached_property
    def _sources(self) -> dict[str, "Source"]:
        """By name, those that this one joins."""
        if not is_joined(self.origin):
            return {}
        return {name: find_source(given, self.options) for name, given in self.data.items()}

    def _parts(self) -> list["Source"]:
        """The single sources that this one is made of."""
        parts = []
        for source in self._sources.values():
            parts += source._parts()
        return parts or [self]

    def _read(self, with_labels: bool = True) -> Manifest:
        manifest = reader_of(self.data).read(self.data, self.options)
        if manifest.unlabelled and not with_labels:
            manifest = manifest.unlabelled
        manifest.unlabelled = None
        if not (manifest.samples or manifest.findings or manifest.excluded):
            raise UserError(f"{self.origin} holds no images.")
        if self.options.exclude:  # Whatever the reader has not left out itself.
            names = dict.fromkeys(one.id for one in manifest.samples if is_excluded(one.id, self.options))
            manifest.samples = [one for one in manifest.samples if one.id not in names]
            manifest.excluded += [(name, EXCLUDED_ON_REQUEST) for name in names]
        return manifest

    def _finish(self, manifests: Mapping["Source", Manifest]) -> Manifest:
        manifest = self._with_patients(manifests, is_alone=True)
        manifest.findings += report_left_out(manifest, self.options)
        return manifest

    def _with_patients(self, manifests: Mapping["Source", Manifest], is_alone: bool) -> Manifest:
        """An option that does not fit is a mistake only if no other source could use it."""
        if self._sources:
            by_name = {name: one._with_patients(manifests, is_alone=False) for name, one in self._sources.items()}
            manifest = join(by_name, self.options.patients_per_site)
            use_split_of_paths(manifest, self.options)
            return manifest
        manifest, options = manifests[self], self.options
        is_table = any(sample.row for sample in manifest.samples[:1]) or not manifest.samples
        if is_alone and not is_table:
            manifest.findings += self._idle_options()
        find_patients(manifest, options)
        is_per_site = options.patients_per_site and any(sample.site for sample in manifest.samples)
        if is_per_site:
            manifest.samples = [replace(one, patient=patient_at_site(one)) for one in manifest.samples]
        for role in ("patient", "site"):
            if count := merge_spellings(manifest, role):
                manifest.say(f"{counted(count, role)} spelt in several ways, as 12 and 12.0 are, each taken for one")
        if is_table:
            use_split_of_paths(manifest, options)
        if any(sample.label is not None for sample in manifest.samples):  # Otherwise no score is at stake.
            use_suspected_ids(manifest, options)
        is_idle = options.patients_per_site and not (is_per_site and manifest.patient_ids)
        if is_idle and is_alone and is_table and manifest.samples:
            raise UserError(f"{option('patients_per_site')} needs a patient and a site column in {self.origin}.")
        return manifest

    def _idle_options(self) -> list[Finding]:
        asked = self.options.model_dump(exclude_defaults=True)
        for role in ("patient", "site"):  # These also speak of file names, DICOM headers and folders.
            if self.options.is_off(role):
                del asked[f"{role}_column"]
        idle = [option(name) for name in asked if name.endswith("_column") or name == "images"]
        if not idle:
            return []
        return [Finding(f"{self.name} is not a sheet, so it ignores {', '.join(idle)}.")]


def _idle_entries(name: str, columns: Sequence[LabelColumn], manifest: Manifest) -> Iterator[Finding]:
    """Those of the label map that name no label. One may be meant for another source, which spells a class so."""
    entries = dict(chain.from_iterable(column.label_map.items() for column in columns))
    used = set().union(*(column.used_keys for column in columns))
    unused = [key for key in entries if key not in used]
    if not unused:
        return
    classes = natural_order(classes_of(manifest, manifest.samples))
    summary = f"The label map names {listed(unused)}, but {name} has {listed(classes)}."
    as_written = set(classes) - {entries[key] for key in used}
    for key in unused:
        hint = did_you_mean(key, as_written - set(entries.values()))
        if key not in (BLANK, "-1") and as_written and (hint or entries[key] not in as_written):
            yield Question(f"{summary}{hint} Mend {option('label_map')}, or leave that entry out.")
            return
    yield Finding(summary)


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
        return _join({str(name): find_source(one, options) for name, one in given.items()}, options)
    if isinstance(given, list | tuple) and given and not is_source(given) and all(map(is_source, given)):
        distinct: dict[object, Source] = {}
        for one in given:  # The same source twice counts once.
            source = find_source(one, options)
            distinct.setdefault(id(one) if is_in_memory(source.origin) else source.origin, source)
        if len(distinct) == 1:
            return source
        return _join(_by_name(list(distinct.values())), options)
    if not isinstance(given, str | os.PathLike):
        return Source(f"<{reader_of(given).kind}>", given, options, options)
    data = _locate(given, Path())
    if isinstance(data, str) or data.is_dir() or data.suffix.lower() not in YAML_SUFFIXES:
        return Source(str(data), data, options, options)
    return _from_source_file(data, options)


def _from_source_file(data: Path, options: DataOptions) -> Source:
    settings = read_yaml(data)
    target = settings.pop("data", None)
    if not isinstance(target, str) or target.lower().endswith(YAML_SUFFIXES):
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


def _by_name(sources: list[Source]) -> dict[str, Source]:
    """Two sheets called labels.csv go by their folders. What is still alike is numbered."""
    names = [source.name for source in sources]
    uses: Counter[str] = Counter()
    by_name = {}
    for name, source in zip(names, sources, strict=True):
        if names.count(name) > 1:
            name = Path(source.origin).parent.name or name
        uses[name] += 1
        if uses[name] > 1:
            name += f" {uses[name]}"
        by_name[name] = source
    return by_name


def _join(sources: Mapping[str, Source], options: DataOptions) -> Source:
    misfits = [name for name in sources if not name or "/" in name]
    if misfits:
        raise UserError(f"The name of a source starts its images' ids, so it cannot be {listed(misfits)}.")
    for setting in ("class_order", "task"):
        values = set(filter(None, [getattr(source.options, setting) for source in sources.values()]))
        if len(values) > 1:
            raise UserError(f"The sources {listed(sources)} differ in their {setting}. Give all the same.")
        if values:
            options = options.model_copy(update={setting: values.pop()})
    origin = joined_origin({name: source.origin for name, source in sources.items()})
    return Source(origin, {name: source._given for name, source in sources.items()}, options, options)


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
