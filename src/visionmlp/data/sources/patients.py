"""Patient ids from outside a sheet's column: a pattern in the file names, or DICOM headers."""

import re
import warnings
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace

from visionmlp.config.data import DataOptions
from visionmlp.core.errors import UserError, counted, listed
from visionmlp.core.naming import option
from visionmlp.core.terminal import progress
from visionmlp.data.findings import Finding, PatientHint, Question
from visionmlp.data.labels import labels_of
from visionmlp.data.manifest import Manifest, Sample
from visionmlp.data.sources.members import Member
from visionmlp.data.sources.shards import PARQUET_SUFFIXES
from visionmlp.data.sources.walking import has_image_suffix

_PLACEHOLDER = re.compile(r"(anon|anonymous|anonymi[sz]ed|unknown|none|removed|n/?a|0+|x+)?", re.IGNORECASE)

_SIDE = "left|right|le|re|od|os|cc|mlo|[lr]"
_BY_SIDE = (rf"(?i)(\d+)[_ /-]?(?:{_SIDE})(?![a-z])", rf"(?i)(?<![a-z])(?:{_SIDE})[_ /-](\d+)")
_BY_WORD = r"(?i)(?<![a-z])((?:patient|subject|subj|sub|person|participant|case|pat|pt)[_ -]?\d+)"
_BY_FOLDER = tuple("^" + "[^/]+/" * depth + r"([^/]*\d[^/]*)/" for depth in range(4))
# A name up to its first number, and up to its second, if more follows: `CNV-1016042` of `CNV-1016042-1.jpeg`.
_BY_START = (r"^([^\d/]*\d+[a-zA-Z]*)[_ -][^/]+$", r"^([^\d/]*\d+[^\d/]+\d+[a-zA-Z]*)[_ -][^/]+$")
# Roboflow's variants of one original, and a hash or UUID with more after it. A pattern above would take half of these.
_BY_HASH = (r"^(.+)\.rf\.[0-9a-f]+\.\w+$", r"^([0-9a-f]{8}(?:-?[0-9a-f]{4})*)_[^/]+$")
# As in P001.0.png, 100a.png and front_P001.png.
_BY_OTHER_PLACE = (r"^([^\d/]*\d+)\.\d+\.\w+$", r"^([^\d/]*\d+)[a-d]\.\w+$", r"[_ -]([A-Z]{1,3}\d\d+)\.\w+$")
# Dates, a camera's folders, and the pieces that a download comes in.
_NO_PATIENT = re.compile(
    r"(?<!\d)(19|20)\d\d-?[01]\d(-?[0-3]\d)?$|^\d{3}[a-z_]{5}$"
    r"|^(images?|batch|part|shard|chunk|fold|class|site)[_ -]?\d+$",
    re.I,
)
_DAY_FIRST = re.compile(r"(?<![^/])\d\d[-._]\d\d[-._](19|20)\d\d[^/]*$")
_IMAGES_TRIED = 20_000
_FEWEST_PATIENTS = 5


def find_patients(manifest: Manifest, options: DataOptions) -> None:
    """The user's pattern comes first, then a column, then the headers. Without any, the names may hint at ids."""
    if options.patient_pattern:
        if options.patient_column and not options.is_off("patient"):
            raise UserError(f"Give {option('patient_column')} or {option('patient_pattern')}, not both.")
        _use_pattern(manifest, options.patient_pattern)
    elif not manifest.patient_ids and not options.is_off("patient"):
        _use_dicom_headers(manifest)
        if not manifest.patient_ids:
            manifest.findings += _hint_from_names(manifest.samples)
            return
    elif options.patient_column is None and len({one.patient for one in manifest.samples}) == len(manifest.samples):
        # A column in which no id repeats may only count the rows.
        manifest.findings += _hint_from_names(manifest.samples)
    if manifest.patient_ids in ("a pattern", "DICOM headers"):
        manifest.findings = [finding for finding in manifest.findings if not isinstance(finding, PatientHint)]


def number_patients_per_site(manifest: Manifest) -> None:
    manifest.samples = [
        replace(sample, patient=f"{sample.site or ''}/{sample.patient}") if sample.patient else sample
        for sample in manifest.samples
    ]


def _named(sample: Sample) -> Sample:
    """Under its file's own name. The id of an image in a shard may be its row, or start with the shard."""
    if isinstance(sample.image, Member) and not f"/{sample.image.name}".endswith(f"/{sample.id}"):
        return replace(sample, id=sample.image.name)
    return sample


def _id_in(path: str, pattern: re.Pattern[str]) -> str | None:
    """The file's own name is tried first, so that `^` need not get past the folders."""
    match = pattern.search(path.rpartition("/")[2]) or pattern.search(path)
    if match is None:
        return None
    return next(filter(None, match.groups()), None) if pattern.groups else match[0] or None


def _assign(manifest: Manifest, patients: Sequence[str | None], where: str, reading: str) -> None:
    manifest.samples = [replace(one, patient=own) for one, own in zip(manifest.samples, patients, strict=True)]
    manifest.patient_ids = where
    _say(manifest, f"patient ids: {reading}")
    if lacking := [sample.id for sample in manifest.samples if sample.patient is None]:
        summary = f"Found no patient id for {counted(len(lacking), 'image')} in {reading}."
        manifest.findings.append(Finding(f"{summary} Each counts as a patient of its own:", lacking))


def _say(manifest: Manifest, words: str) -> None:
    manifest.reading = f"{manifest.reading}; {words}" if manifest.reading else words


def _use_pattern(manifest: Manifest, pattern: str) -> None:
    compiled = re.compile(pattern)
    patients = [_id_in(_named(sample).id, compiled) for sample in manifest.samples]
    if any(patients):
        _assign(manifest, patients, "a pattern", f"the file names, by the pattern {pattern}")
    elif patients and not manifest.patient_ids:  # Of several sources, one may have a column and the others names.
        names = listed(sample.id for sample in manifest.samples[:3])
        manifest.findings.append(Question(f"{option('patient_pattern', pattern)} finds no id in names like {names}."))


def _use_dicom_headers(manifest: Manifest) -> None:
    paths = {row: sample.image for row, sample in enumerate(manifest.samples) if _may_be_dicom(sample.image)}
    if not paths:
        return
    patients: list[str | None] = [None] * len(manifest.samples)
    with progress("Reading DICOM headers", len(paths)) as report, warnings.catch_warnings(action="ignore"):
        for done, (row, path) in enumerate(paths.items(), 1):
            patients[row] = _patient_in_header(path)
            report(done)
    counts = Counter(filter(None, patients))
    if len(counts) > len(set(labels_of(manifest.samples))) or (len(counts) > 1 and max(counts.values()) == 1):
        _assign(manifest, patients, "DICOM headers", "the DICOM headers' PatientID")
        manifest.as_released["patient_column"] = "none"
    elif counts:
        # Anonymisers leave one id on every file, or on each folder that they were run on. No split could be drawn.
        _say(manifest, f"the DICOM headers' PatientID is not used, since it has only {counted(len(counts), 'value')}")


def _may_be_dicom(image: object) -> bool:
    if isinstance(image, Member):
        # A table's cells often have no name, and each would be read in vain.
        if image.name.isdigit() and image.archive.path.lower().endswith(PARQUET_SUFFIXES):
            return False
        image = image.name
    return isinstance(image, str) and (image.lower().endswith((".dcm", ".dicom")) or not has_image_suffix(image))


def _patient_in_header(image: str | Member) -> str | None:
    try:
        import pydicom

        is_surely_dicom = has_image_suffix(str(image))
        file = image.fetch().file if isinstance(image, Member) else image
        header = pydicom.dcmread(file, stop_before_pixels=True, force=is_surely_dicom, specific_tags=["PatientID"])
        patient = str(header.get("PatientID") or "").strip()
    except Exception:  # Whatever is wrong with the file or with pydicom is named when its pixels are read.
        return None
    return None if _PLACEHOLDER.fullmatch(patient) else patient


def _hint_from_names(samples: list[Sample]) -> Iterator[Finding]:
    files = [_named(sample) for sample in samples if isinstance(sample.image, str | Member)]
    files.sort(key=lambda sample: sample.id)
    tried = [sample for sample in files[:_IMAGES_TRIED] if not _DAY_FIRST.search(sample.id)]
    patterns = (*_BY_HASH, _BY_WORD, *_BY_FOLDER, _BY_START[0], *_BY_SIDE, _BY_START[1], *_BY_OTHER_PLACE)
    pattern = next((pattern for pattern in patterns if _groups_like_patients(tried, pattern)), None)
    if pattern is None:
        return
    shared = {patient: own for patient, own in _groups(files, pattern).items() if len(own) > 1}
    summary = (
        f"The file names seem to hold patient ids: {counted(sum(map(len, shared.values())), 'image')} share one with "
        f"another image, and may fall in different splits. To keep them together, add "
        f"{option('patient_pattern', pattern)}; if they are no ids, {option('patient_column', 'none')}:"
    )
    examples = list(shared.items())[:3]
    yield PatientHint(summary, [f"{patient}: {listed((one.id for one in own), 3)}" for patient, own in examples])


def _groups(samples: list[Sample], pattern: str) -> dict[str, list[Sample]]:
    compiled = re.compile(pattern)
    groups = defaultdict(list)
    for sample in samples:
        if patient := _id_in(sample.id, compiled):
            groups[patient].append(sample)
    return groups


def _groups_like_patients(samples: list[Sample], pattern: str) -> bool:
    labels = set(labels_of(samples))
    if pattern in _BY_SIDE and any(re.search(rf"(?i)(?<![a-z])({_SIDE})(?![a-z])", label) for label in labels):
        return False
    groups = _groups(samples, pattern)
    dates = sum(bool(_NO_PATIENT.search(patient)) for patient in groups)
    if 2 * dates > len(groups) and pattern != _BY_WORD and not all(re.fullmatch(r"\d{4}", one) for one in groups):
        return False
    # An id for each class, as in ImageNet's n01440764_18.JPEG, is the label again.
    pairs = {(patient, sample.label) for patient, own in groups.items() for sample in own}
    if len(groups) < _FEWEST_PATIENTS or len(pairs) == len(groups) == len({label for _, label in pairs}):
        return False
    sharing = 0
    for own in groups.values():
        sharing += _related_images(own, pattern)
    return sharing >= len(samples) / 10


def _related_images(group: list[Sample], pattern: str) -> int:
    """Counters start again in each class and split, so `cat/1_x.png` and `dog/1_y.png` have nothing in common."""
    if pattern in _BY_SIDE:
        sides = {re.findall(rf"(?i)(?<![a-z])(?:{_SIDE})(?![a-z])", sample.id)[-1] for sample in group}
        return len(group) if len(sides) > 1 else 0
    names, is_in_name = defaultdict(set), pattern in (*_BY_START, *_BY_HASH, *_BY_OTHER_PLACE)
    for sample in group:
        names[sample.label].add(sample.id.rpartition("/")[2] if is_in_name else sample.id)
    return sum(len(own) for own in names.values() if len(own) > 1)
