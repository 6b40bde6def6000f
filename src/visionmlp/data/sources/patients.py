"""Patient ids where no column has a usual name for them.

They are taken from the user's pattern in the file names, or from DICOM headers. They are suspected in file names that
repeat as ids do, and in columns whose values do, since a column's name may be anything, in any language.
Suspected ids are used, since keeping images together costs little if they are unrelated after all.
"""

import math
import re
import warnings
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import replace
from operator import attrgetter
from typing import Any

from visionmlp.config.data import DataOptions
from visionmlp.core.errors import UserError, counted, listed
from visionmlp.core.findings import Finding, Question
from visionmlp.core.naming import option
from visionmlp.core.spelling import plain, plain_id
from visionmlp.core.terminal import progress
from visionmlp.data.files.listing import has_image_suffix
from visionmlp.data.files.members import ArchiveMember
from visionmlp.data.manifest import SPLITS, Manifest, Sample
from visionmlp.data.sources.tables import cell_at
from visionmlp.tasks import TASKS
from visionmlp.tasks.classification.class_names import words_of

_PLACEHOLDER = re.compile(r"(anon|anonymous|anonymi[sz]ed|unknown|none|removed|n/?a|0+|x+)?", re.IGNORECASE)
_DICOM_IDS: list[Any] = ["PatientID", "StudyInstanceUID"]

_SIDE = "left|right|le|re|od|os|cc|mlo|[lr]"
_SIDE_WORD = re.compile(rf"(?i)(?<![a-z])(?:{_SIDE})(?![a-z])")
_BY_SIDE = (rf"(?i)(\d+)[_ /-]?(?:{_SIDE})(?![a-z])", rf"(?i)(?<![a-z])(?:{_SIDE})[_ /-](\d+)")
_BY_WORD = r"(?i)(?<![a-z])((?:patient|subject|subj|sub|person|participant|case|pat|pt)[_ -]?\d+)"
_BY_FOLDER = tuple("^" + "[^/]+/" * depth + r"([^/]*\d[^/]*)/" for depth in range(4))
# A name up to its first number, and up to its second, if more follows: `CNV-1016042` of `CNV-1016042-1.jpeg`.
_BY_START = (r"^([^\d/]*\d+[a-zA-Z]*)[_ -][^/]+$", r"^([^\d/]*\d+[^\d/]+\d+[a-zA-Z]*)[_ -][^/]+$")
# Roboflow's variants of one original, and a hash or UUID with more after it. A pattern above would take half of these.
_BY_HASH = (r"^(.+)\.rf\.[0-9a-f]+\.\w+$", r"^([0-9a-f]{8}(?:-?[0-9a-f]{4})*)_[^/]+$")
# As in P001.0.png, 100a.png and front_P001.png.
_BY_OTHER_PLACE = (r"^([^\d/]*\d+)\.\d+\.\w+$", r"^([^\d/]*\d+)[a-d]\.\w+$", r"[_ -]([A-Z]{1,3}\d\d+)\.\w+$")
# The last of a name's numbers, and the first. Either is mostly a counter, so the labels must bear these out.
_BY_ANY_NUMBER = (r"\d[^\d/]+(\d+)[^\d/]*\.\w+$", r"^[^\d/]*(\d+)[^\d/]+\d[^/]*\.\w+$")
# Dates, a camera's folders, and the pieces that a download comes in.
_NO_PATIENT = re.compile(
    r"(?<!\d)(19|20)\d\d-?[01]\d(-?[0-3]\d)?$|^\d{3}[a-z_]{5}$"
    r"|^(images?|batch|part|shard|chunk|fold|class|site)[_ -]?\d+$",
    re.I,
)
_DAY_FIRST = re.compile(r"(?<![^/])\d\d[-._]\d\d[-._](19|20)\d\d[^/]*$")
_IMAGES_TRIED = 20_000
_FEWEST_PATIENTS = 5

# Headers that may stand for the patient, though too loosely to be more than suspected.
_PATIENT_LIKE = re.compile(r"pa[tcz]ient|subj|participant|case|record|患者|(\b|_)id$", re.IGNORECASE)
_OF_A_PERSON = re.compile(r"\b(age|sex|gender|male|female|alter|âge|edad|возраст|пол)\b|年[龄齢]|性[别別]")
_MEASURED = re.compile(
    r"\b(height|width|weight|size|area|year|date|time|score|quality|iso|country|stage|[xy] ?(min|max)|[xy]$)\b"
)
_NUMBER_OF_A_PATIENT = re.compile(r"(hospital|clinic) (number|no|nr|num)")
_WHOLE_NUMBER = re.compile(r"(\d{1,18})(?:\.0)?", re.ASCII)
# Fractions, dates, times, sizes such as 640x480, and visual acuities.
_NO_ID = re.compile(
    r"[+-]?\d*[.,]\d+|\d{1,4}([-./])\d\d?\1(\d\d|\d{4})([ T].*)?|\d+:\d\d.*|\d+ ?[x×] ?\d+"
    r"|(19|20)\d\d-[01]\d|\d\d?[ -][A-Za-z]{3,9}[ -]\d{2,4}|(6|20)/\d+"
)
_FEWEST_IDS = 8
_FEWEST_PLAIN_IDS = 15  # Words and small numbers are more often categories or scores.
_LARGEST_VITAL_SIGN = 300


def find_patients(manifest: Manifest, options: DataOptions, will_split: bool = True) -> None:
    """The user's pattern comes first, then a column, then the headers."""
    if options.patient_pattern:
        if options.patient_column and not options.is_off("patient"):
            raise UserError(f"Give {option('patient_column')} or {option('patient_pattern')}, not both.")
        _use_pattern(manifest, options.patient_pattern)
    elif not manifest.patient_ids and not options.is_off("patient"):
        _use_dicom_headers(manifest, will_split)


def merge_spellings(manifest: Manifest, role: str, skipped_steps: int = 0) -> int:
    """Make `12` and `12.0` one patient, or `North` and `north` one site. Gives how many had several spellings.

    Slashes divide an id into steps, such as its source, its site and its number.
    """
    groups = defaultdict(list)
    spelling = plain_id if role == "patient" else plain
    for name in {getattr(sample, role) for sample in manifest.samples} - {None}:
        groups[tuple(map(spelling, name.split("/")[skipped_steps:]))].append(name)
    merged = [sorted(names, key=lambda name: (len(name), name)) for names in groups.values() if len(names) > 1]
    kept = {}
    for first, *others in merged:
        kept.update(dict.fromkeys(others, first))
    for row, sample in enumerate(manifest.samples):
        if name := kept.get(getattr(sample, role)):
            manifest.samples[row] = sample.amended(**{role: name})
    return len(merged)


def use_suspected_ids(manifest: Manifest, options: DataOptions) -> None:
    """Where no ids are known, or none repeats, as in a column that only counts the rows."""
    samples = manifest.samples
    if options.patient_pattern or options.patient_column is not None:
        return
    suspects = {}
    for name in manifest.suspected_columns:
        suspects[f"the column {name!r}"] = [cell_of(sample, name) for sample in samples]
    if manifest.dicom_studies:
        suspects["the DICOM headers' StudyInstanceUID"] = manifest.dicom_studies
    patients = [sample.patient for sample in samples]
    lacks_ids = not manifest.patient_ids or len(set(patients)) == len(samples)
    if lacks_ids and (pattern := _pattern_in_names(samples)):
        compiled = re.compile(pattern)
        suspects[f"the file names, by the pattern {pattern}"] = [_id_in(_named(one).id, compiled) for one in samples]

    used = []
    for where in sorted(suspects, key=lambda where: -len(set(suspects[where]))):  # The finest comes first.
        ids = suspects[where]
        if options.patients_per_site:
            ids = [patient_at_site(replace(one, patient=own)) for one, own in zip(samples, ids, strict=True)]
        linked = _linked(ids, patients)
        sizes = Counter(filter(None, linked))
        if sizes and len(sizes) + linked.count(None) >= _FEWEST_PATIENTS and 2 * max(sizes.values()) <= len(samples):
            patients = linked
            used.append(where)
    if used:
        for row, patient in enumerate(patients):
            if patient:
                samples[row] = samples[row].amended(patient=patient, is_suspected=True)
        manifest.patient_ids = "suspected ids"
        manifest.say(
            f"images that share an id are kept together as one patient's ({option('patient_column', 'none')} turns "
            f"that off); the ids are in {' and '.join(used)}"
        )
    if suspects and not (used and _leaves_classes_to_test(manifest)):
        summary = (
            f"Patient ids may be in {' or '.join(suspects)}, but they make too few groups to split by. If they are not "
            f"patients, add {option('patient_column', 'none')}. If they are, name them with {option('patient_column')} "
            f"or {option('patient_pattern')}."
        )
        manifest.findings.append(Question(summary))


def cell_of(sample: Sample, column: str) -> str | None:
    if not sample.row or column not in sample.row.header:
        return None
    return cell_at(sample.row.cells, sample.row.header.index(column)) or None


def _linked(first: Sequence[str | None], second: Sequence[str | None]) -> list[str | None]:
    """One id for all the rows that a chain of ids in either column joins, however those are spelt."""
    columns = []
    for column in (first, second):
        columns.append([name and plain_id(name) for name in column])
    patients: list[str | None] = [None] * len(first)
    taken: Counter[str] = Counter()
    for rows in linked_rows(range(len(first)), columns):
        if name := second[rows[0]] or first[rows[0]]:
            taken[name] += 1  # The two columns may use one number for different people.
            for row in rows:
                patients[row] = name if taken[name] == 1 else f"{name} ({taken[name]})"
    return patients


def linked_rows(rows: Sequence[int], columns: Iterable[Sequence[Hashable]]) -> Iterable[list[int]]:
    """The rows in groups, joined by any chain of keys that they share in a column. None is no key."""
    parent = {row: row for row in rows}

    def root(row: int) -> int:
        while parent[row] != row:
            parent[row] = parent[parent[row]]
            row = parent[row]
        return row

    for column in columns:
        first: dict[Hashable, int] = {}
        for row in rows:
            key = column[row]
            if key is not None:
                parent[root(row)] = root(first.setdefault(key, row))
    groups = defaultdict(list)
    for row in rows:
        groups[root(row)].append(row)
    return groups.values()


def _leaves_classes_to_test(manifest: Manifest) -> bool:
    """Its patients may keep a rare class from some split, as long as two others reach them all."""
    labels = TASKS[manifest.task].labels
    patients = defaultdict(list)
    for row, sample in enumerate(manifest.samples):
        for name in labels.names_in(sample.label):
            patients[name].append(sample.patient or row)
    narrow = sum(len(set(own)) < len(SPLITS) <= len(own) for own in patients.values())
    return not narrow or len(patients) - narrow > 1


def patient_at_site(sample: Sample) -> str | None:
    """For sites that each number their own patients."""
    return sample.patient and f"{sample.site or ''}/{sample.patient}"


def _named(sample: Sample) -> Sample:
    """Under its file's own name. The id of an image in a shard may be its row, or start with the shard."""
    if isinstance(sample.image, ArchiveMember) and not f"/{sample.image.name}".endswith(f"/{sample.id}"):
        return replace(sample, id=sample.image.name)
    return sample


def _id_in(path: str, pattern: re.Pattern[str]) -> str | None:
    """The file's own name is tried first, so that `^` need not get past the folders."""
    match = pattern.search(path.rpartition("/")[2]) or pattern.search(path)
    return match and next(filter(None, match.groups() or [match[0]]), None)


def _assign(manifest: Manifest, patients: Sequence[str | None], where: str, reading: str) -> None:
    manifest.samples = [replace(one, patient=own) for one, own in zip(manifest.samples, patients, strict=True)]
    manifest.patient_ids = where
    manifest.say(f"patient ids: {reading}")
    manifest.suspected_columns = []
    lacking = [sample.id for sample in manifest.samples if sample.patient is None]
    if lacking:
        summary = f"Found no patient id for {counted(len(lacking), 'image')} in {reading}."
        manifest.findings.append(Finding(f"{summary} Each counts as a patient of its own:", lacking))


def _use_pattern(manifest: Manifest, pattern: str) -> None:
    compiled = re.compile(pattern)
    patients = [_id_in(_named(sample).id, compiled) for sample in manifest.samples]
    if any(patients):
        _assign(manifest, patients, "a pattern", f"the file names, by the pattern {pattern}")
    elif patients and not manifest.patient_ids:  # Of several sources, one may have a column and the others names.
        names = listed(sample.id for sample in manifest.samples[:3])
        manifest.findings.append(Question(f"{option('patient_pattern', pattern)} finds no id in names like {names}."))


def _use_dicom_headers(manifest: Manifest, will_split: bool) -> None:
    paths = {row: sample.image for row, sample in enumerate(manifest.samples) if _may_be_dicom(sample.image)}
    if not paths:
        return
    patients: list[str | None] = [None] * len(manifest.samples)
    studies = list(patients)
    with progress("Reading DICOM headers", len(paths)) as report, warnings.catch_warnings(action="ignore"):
        for done, (row, path) in enumerate(paths.items(), 1):
            patients[row], studies[row] = _ids_in_header(path)
            report(done)
    counts = Counter(filter(None, patients))
    labels = {sample.label_text for sample in manifest.samples}
    are_enough = len(counts) > len(labels) or (len(counts) > 1 and max(counts.values()) == 1)
    if are_enough or (counts and not will_split):
        _assign(manifest, patients, "DICOM headers", "the DICOM headers' PatientID")
        manifest.as_released["patient_column"] = "none"
        return
    if _FEWEST_PATIENTS <= len(set(studies) - {None}) < len(studies) - studies.count(None):
        manifest.dicom_studies = studies
    if counts:
        # Anonymisers leave one id on every file, or on each folder that they were run on. No split could be drawn.
        manifest.say(f"the DICOM headers' PatientID is not used, since it has only {counted(len(counts), 'value')}")


def _may_be_dicom(image: object) -> bool:
    if isinstance(image, ArchiveMember):
        image = image.name
    return isinstance(image, str) and (image.lower().endswith((".dcm", ".dicom")) or not has_image_suffix(image))


def _ids_in_header(image: str | ArchiveMember) -> tuple[str | None, str | None]:
    """Of the patient and of the study."""
    try:
        is_surely_dicom = has_image_suffix(str(image))
        # A table's cells often have no name, and each would be read whole in vain.
        if isinstance(image, ArchiveMember) and not is_surely_dicom and image.head(132)[128:] != b"DICM":
            return None, None
        import pydicom

        file = image.fetch().file if isinstance(image, ArchiveMember) else image
        header = pydicom.dcmread(file, stop_before_pixels=True, force=is_surely_dicom, specific_tags=_DICOM_IDS)
        patient, study = (str(header.get(name) or "").strip() for name in _DICOM_IDS)
    except Exception:  # Whatever is wrong with the file or with pydicom is named when its pixels are read.
        return None, None
    if _PLACEHOLDER.fullmatch(patient):
        patient = ""
    return patient or None, study or None


def _pattern_in_names(samples: list[Sample]) -> str | None:
    files = [_named(sample) for sample in samples if isinstance(sample.image, str | ArchiveMember)]
    files.sort(key=attrgetter("id"))
    tried = [sample for sample in files[:_IMAGES_TRIED] if not _DAY_FIRST.search(sample.id)]
    patterns = (*_BY_HASH, _BY_WORD, *_BY_FOLDER, _BY_START[0], *_BY_SIDE, _BY_START[1], *_BY_OTHER_PLACE)
    usual = next((one for one in patterns if _groups_like_patients(tried, one)), None)
    for pattern in filter(None, [usual, *_BY_ANY_NUMBER]):
        if _follows_the_labels(tried, pattern) and _groups_like_patients(tried, pattern):
            return pattern
    return usual


def _follows_the_labels(samples: list[Sample], pattern: str) -> bool:
    compiled = re.compile(pattern)
    ids = [_id_in(sample.id, compiled) or "" for sample in samples]
    return bool(samples) and _each_has_one_label(ids, [sample.label_text for sample in samples], 0.9)


def _groups(samples: list[Sample], pattern: str) -> dict[str, list[Sample]]:
    compiled = re.compile(pattern)
    groups = defaultdict(list)
    for sample in samples:
        if patient := _id_in(sample.id, compiled):
            groups[patient].append(sample)
    return groups


def _groups_like_patients(samples: list[Sample], pattern: str) -> bool:
    if pattern in _BY_SIDE and any(map(_SIDE_WORD.search, {sample.label_text for sample in samples})):
        return False
    groups = _groups(samples, pattern)
    dates = len(list(filter(_NO_PATIENT.search, groups)))
    if 2 * dates > len(groups) and pattern != _BY_WORD and not all(re.fullmatch(r"\d{4}", one) for one in groups):
        return False
    patients, labels, sharing = [], [], 0
    for patient, own in groups.items():
        patients += [patient] * len(own)
        labels += [sample.label_text for sample in own]
        sharing += _related_images(own, pattern)
    return len(groups) >= _FEWEST_PATIENTS and not _is_the_label(patients, labels) and sharing >= len(samples) / 10


def _is_the_label(ids: Sequence[str], labels: Sequence[str]) -> bool:
    """An id for each class, as in ImageNet's n01440764_18.JPEG, is the label again."""
    return len(set(ids)) == len(set(labels)) == len(set(zip(ids, labels, strict=True)))


def _related_images(group: list[Sample], pattern: str) -> int:
    """Counters start again in each class and split, so `cat/1_x.png` and `dog/1_y.png` have nothing in common."""
    if pattern in _BY_SIDE:
        sides = {_SIDE_WORD.findall(sample.id)[-1] for sample in group}
        return len(group) if len(sides) > 1 else 0
    names, is_in_name = defaultdict(set), pattern in (*_BY_START, *_BY_HASH, *_BY_OTHER_PLACE, *_BY_ANY_NUMBER)
    for sample in group:
        names[sample.label_text].add(sample.id.rpartition("/")[2] if is_in_name else sample.id)
    return sum(len(own) for own in names.values() if len(own) > 1)


def describes_a_person(header: str) -> bool:
    return bool(_OF_A_PERSON.search(" ".join(words_of(header))))


def may_hold_patients(header: str, cells: Sequence[str], labels: Sequence[str]) -> bool:
    """`cells` and `labels` have an entry for each row."""
    counts = Counter(filter(None, cells))
    repeated = sum(count for count in counts.values() if count > 1)
    is_the_label_again = len(counts) > 1 and all(cells) and _is_the_label(cells, labels)
    if not repeated or is_the_label_again or describes_a_person(header):
        return False
    rows = counts.total()
    if _PATIENT_LIKE.search(header):
        return len(counts) > 3 or rows < 30  # `Patient Position` and `camera_id` are categories.
    if len(counts) < _FEWEST_IDS or repeated < rows / 10 or max(counts.values()) > rows / 4:
        return False
    if _MEASURED.search(" ".join(words_of(header))):
        return False
    numbers = {int(match[1]) for match in map(_WHOLE_NUMBER.fullmatch, counts) if match}
    if len(numbers) > 0.9 * len(counts):
        are_years_of_birth = 1900 <= min(numbers) < 2000
        if len(numbers) >= _FEWEST_PLAIN_IDS and not are_years_of_birth and _each_has_one_label(cells, labels, 0.97):
            return True  # People of one age would differ in their labels.
        return _are_numbered_as_ids(numbers, rows)
    if 2 * len(list(filter(_NO_ID.fullmatch, counts))) > len(counts):
        return False
    if all(re.search(r"\d", value) for value in counts):
        return True
    # People's names, or hashes. A category has far more rows than a patient has.
    are_short = all(len(value.split()) <= 3 for value in counts)
    return are_short and len(counts) >= max(_FEWEST_PLAIN_IDS, rows / 10) and repeated > rows / 2


def _each_has_one_label(cells: Sequence[str], labels: Sequence[str], share: float) -> bool:
    """Whether `share` of the repeated values have one label each, and too many of them for chance."""
    groups = defaultdict(list)
    for cell, label in zip(cells, labels, strict=True):
        if cell:
            groups[cell].append(label)
    repeated = [own for own in groups.values() if len(own) > 1]
    alike = [own for own in repeated if len(set(own)) == 1]
    commonest = max(Counter(labels).values()) / len(labels)
    by_chance = commonest ** sum(len(own) - 1 for own in alike)
    return len(alike) >= share * len(repeated) and by_chance < 1e-4


def _are_numbered_as_ids(numbers: set[int], rows: int) -> bool:
    lowest, span = min(numbers), max(numbers) - min(numbers) + 1
    if lowest >= 10_000:
        return not all(re.fullmatch(r"(19|20)\d\d[01]\d[0-3]\d", str(number)) for number in numbers)
    is_age_or_year = (lowest % 100 > 1 and lowest < _LARGEST_VITAL_SIGN) or 1900 <= lowest < 2100
    if not is_age_or_year and len(numbers) >= max(_FEWEST_PLAIN_IDS, 0.8 * span):
        return True  # They were counted up, as from 1 or 101 or 517.
    # Measurements repeat by chance, and ids far more often than that.
    by_chance = span * (1 - math.exp(-rows / span))
    return max(numbers) > _LARGEST_VITAL_SIGN and len(numbers) < 0.7 * by_chance


def may_be_patients_and_not_sites(
    header: str, sites: Sequence[str], patients: Sequence[str], labels: Sequence[str]
) -> bool:
    """A UK `Hospital Number` is a patient's id. A real site has many images, many patients and several labels."""
    count, images = len(set(sites) - {""}), sum(map(bool, sites))
    if count < _FEWEST_IDS or len(set(patients) - {""}) >= 2 * count:
        return False
    is_named_so = bool(_NUMBER_OF_A_PATIENT.fullmatch(" ".join(words_of(header))))
    follows_the_label = count > len(set(labels)) and _each_has_one_label(sites, labels, 0.9)
    return is_named_so or follows_the_label or (count >= 10 and images <= 6 * count)
