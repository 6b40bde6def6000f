"""study.json: what each run of a study was asked to be."""

from pathlib import Path
from typing import Any, Self

from visionmlp.artifacts.versions import NEWEST, check_version
from visionmlp.config.options import Stored
from visionmlp.core.files import read_json, write_json


class RunIdentity(Stored):
    """All that decides a run's scores. A default is left out, so that a later release may add settings."""

    settings: dict[str, Any]
    tests: dict[str, Any]


class StudyInfo(Stored):
    title: str
    caveat: str = ""
    runs: dict[str, RunIdentity]

    @classmethod
    def read(cls, path: Path) -> Self:
        content = read_json(path)
        check_version("study", path, content.get("format_version"))
        return cls.parse(content, f"{path} is damaged")

    def write(self, path: Path) -> None:
        write_json(path, {"format_version": NEWEST["study"]} | self.model_dump())
