"""Several sources as one. Each has a name, which starts its ids and is its site unless it names its own."""

import json
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from visionmlp.core.errors import UserError, counted, listed
from visionmlp.core.naming import option
from visionmlp.core.task_names import MULTILABEL
from visionmlp.data.findings import Finding
from visionmlp.data.labels import classes_of, natural_order
from visionmlp.data.manifest import Manifest
from visionmlp.data.sources.label_lists import with_unknown

_IN_MEMORY = "<list of sources>"


def joined_origin(origins: Mapping[str, str]) -> str:
    """One string for a run to store, from which the sources are found again."""
    if any(origin.startswith("<") for origin in origins.values()):
        return _IN_MEMORY
    return json.dumps(dict(origins), ensure_ascii=False)


def is_joined(origin: str) -> bool:
    return origin == _IN_MEMORY or (origin.startswith('{"') and origin.endswith('"}'))


def origins_in(origin: str) -> dict[str, str]:
    try:
        return dict(json.loads(origin))
    except ValueError as error:
        raise UserError(f"{origin!r} is not a source.") from error


def distinct_names(names: Sequence[str], origins: Sequence[str]) -> list[str]:
    """Two sheets called labels.csv go by their folders. What is still alike is numbered."""
    uses: Counter[str] = Counter()
    distinct = []
    for name, origin in zip(names, origins, strict=True):
        if names.count(name) > 1:
            name = Path(origin).parent.name or name
        uses[name] += 1
        distinct.append(name if uses[name] == 1 else f"{name} {uses[name]}")
    return distinct


def join(manifests: Mapping[str, Manifest], patients_per_site: bool) -> Manifest:
    first = next(iter(manifests.values()))
    joined = Manifest([], task=first.task, label_name=first.label_name)
    classes = list(dict.fromkeys(name for own in manifests.values() for name in classes_of(own, own.samples)))
    readings = []
    for name, manifest in manifests.items():
        if manifest.task == MULTILABEL:
            manifest = with_unknown(manifest, classes)
        for sample in manifest.samples:
            patient = f"{name}/{sample.patient}" if sample.patient else None
            joined.samples.append(replace(sample, id=f"{name}/{sample.id}", patient=patient, site=sample.site or name))
        joined.excluded += [(f"{name}/{image}", reason) for image, reason in manifest.excluded]
        joined.findings += [replace(finding, summary=f"{name}: {finding.summary}") for finding in manifest.findings]
        joined.class_order = list(dict.fromkeys([*joined.class_order, *manifest.class_order]))
        if manifest.reading:
            readings.append(f"in {name}, {manifest.reading}")
    if joined.task == MULTILABEL:  # Each source's images already say which of these they leave open.
        joined.class_order = list(dict.fromkeys([*joined.class_order, *classes])) if joined.class_order else []
    joined.reading = "\n".join(readings)
    with_ids = [name for name, manifest in manifests.items() if manifest.patient_ids]
    joined.patient_ids = " and ".join(dict.fromkeys(manifests[name].patient_ids for name in with_ids))
    if with_ids and len(with_ids) < len(manifests):
        joined.patient_ids += f", in {listed(with_ids)} only"

    unsplit = [name for name, manifest in manifests.items() if not any(sample.split for sample in manifest.samples)]
    if unsplit and len(unsplit) < len(manifests):
        summary = f"Other sources give a split and {listed(unsplit)} does not, so it adds no test images."
        joined.findings.append(Finding(f"{summary} {option('split_column', 'none')} ignores a sheet's split."))
    patients: Counter[str] = Counter()
    for manifest in manifests.values():
        patients.update({sample.patient for sample in manifest.samples if sample.patient})
    if not patients_per_site and (shared := [patient for patient, count in patients.items() if count > 1]):
        summary = (
            f"The sources share {counted(len(shared), 'patient id')}, which count as different people. If they are, "
            f"say so with {option('patients_per_site', True)}; if not, put the sources in one sheet:"
        )
        joined.findings.append(Finding(summary, [listed(natural_order(shared))]))
    return joined
