"""The run folder: its files, its lock, and what it was asked to be."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

from pydantic import Field, NonNegativeInt, PositiveInt

from visionmlp.artifacts.locating import CHECKPOINT, ModelPath, run_of
from visionmlp.artifacts.migrations import NEWEST, read_versioned, run_from_version_2
from visionmlp.artifacts.model_card import ModelCard, StoredPreprocessing
from visionmlp.artifacts.split_file import read_split, write_split
from visionmlp.config.data import DataOptions, SplitOptions
from visionmlp.config.options import Stored
from visionmlp.config.recipe import PretrainOptions, Recipe
from visionmlp.core import limits
from visionmlp.core.errors import UserError
from visionmlp.core.files import (
    CALIBRATION_FILE,
    ENSEMBLE_FILE,
    LOCK_NAME,
    PARTIAL_SUFFIX,
    RUN_FILE,
    contents_of,
    locking,
    remove,
    write_json,
)
from visionmlp.core.naming import option
from visionmlp.data import Seen
from visionmlp.data.splits.record import NO_SPLIT, SplitRecord

# By the model's own rule, with `top1_` scores beside them if it has a threshold. None is undefined.
# Without folds, versions 1 and 2 have only those by the largest probability, under the plain names.
RunScores = dict[str, float | None]
_SEEN = "seen"


class StoredModel(Stored):
    name: str
    arguments: dict[str, Any]


class StoredResult(Stored):
    epoch: int | float
    weights: str
    validation: RunScores
    test: RunScores | None
    seconds: float
    baseline: RunScores | None = None  # of the best constant answer, on the images of `test` or else of `validation`
    intervals: dict[str, tuple[float, float]] | None = None  # of the scores of `test` that have one
    seen_in_test: int = 0  # test images that `test` leaves out, since the model has seen their picture or patient
    whole_test: RunScores | None = None  # with those too, if there are any
    test_per_patient: RunScores | None = None  # by the model's rule for patients, if it has one


class StoredFolds(Stored):
    count: Annotated[int, Field(ge=2, le=limits.MAX_MEMBERS)]


class StoredTeaching(Stored):
    teacher: str  # its run folder
    reuse: PositiveInt
    checksum: str  # of its weights


class RunInfo(Stored):
    """The content of run.json."""

    data: str
    data_options: DataOptions
    split_options: SplitOptions
    recipe_name: str | None = None  # as the user gave it. Versions 1 and 2 did not record it.
    requested_recipe: Recipe
    recipe: Recipe  # with nothing left open
    model: StoredModel
    preprocessing: StoredPreprocessing
    folds: StoredFolds | None = None
    pretraining: PretrainOptions | None = None  # if `pretrain` made the run
    teaching: StoredTeaching | None = None  # if `train` had a teacher
    # How many splits lie in the folder `seen`, of the runs behind its first weights. Versions 1 and 2 kept no copies.
    earlier_runs: NonNegativeInt | None = None
    result: StoredResult | None = None  # once the run is finished

    @property
    def reads_as_released(self) -> bool:
        """Versions 1 and 2 took a file's first page, and each deep picture's own range. Their studies go on so."""
        return self.preprocessing.frame is None

    @property
    def aims_unasked(self) -> bool:
        """They also set a sensitivity or specificity without asking for the positive class."""
        return self.recipe.operating_point is not None and not self.recipe.positive_class


class EnsembleInfo(Stored):
    """The content of ensemble.json and calibration.json: how many splits lie in the folder `seen`."""

    runs: NonNegativeInt  # of the members
    earlier_runs: NonNegativeInt  # behind their first weights
    calibrations: NonNegativeInt = 0
    is_partial: bool = False  # A member came without its run.


@dataclass(frozen=True)
class RunFolder:
    path: Path

    @property
    def info(self) -> Path:
        """Written after the split and before all else: a folder without it holds nothing that took time to make."""
        return self.path / RUN_FILE

    @property
    def checkpoint(self) -> Path:
        return self.path / CHECKPOINT

    @property
    def model(self) -> Path:
        return self.path / "model"

    def fold(self, number: int) -> "RunFolder":
        """Where a member is trained. It has the checkpoint, history and model of a run, and no split of its own."""
        return RunFolder(self.path / "folds" / str(number))

    def read_info(self) -> RunInfo:
        content = read_versioned("run", self.info)
        if content["format_version"] < 3:
            content = run_from_version_2(content)
        return RunInfo.parse(content, f"{self.info} is damaged")

    def write_info(self, info: RunInfo) -> None:
        content = info.model_dump(mode="json", exclude={name for name, value in info if value is None})
        write_json(self.info, {"format_version": NEWEST["run"]} | content, private=True)

    def read_seen(self, visited: frozenset[Path] = frozenset()) -> Seen | None:
        """What this run has seen, and the runs behind its first weights. Only its owner may read that."""
        try:
            if self._list_of_seen:
                return self._read_seen_by_members(self._list_of_seen)
            own = read_split(self.path)
        except UserError as error:
            if isinstance(error.__cause__, PermissionError):  # To another account it is a shared model.
                return None
            raise
        info = None
        with suppress(UserError):
            info = self.read_info()
        if info and info.earlier_runs is not None:
            return Seen(own, tuple(self._read_copies(info.earlier_runs)))
        # An older run only names its first weights, whose folder may still be there.
        start, visited = info and info.recipe.init and run_of(info.recipe.init), visited | {self.path.resolve()}
        earlier = None
        if start and start.resolve() not in visited:
            with suppress(UserError):
                earlier = RunFolder(start).read_seen(visited)
        if earlier:
            return Seen(own, earlier.trainings)
        return Seen(own, ())

    def write_copies(self, records: Sequence[SplitRecord]) -> None:
        """Of other runs' splits, since runs get moved, deleted and trained again."""
        for number, record in enumerate(records, 1):
            write_split(self.path / _SEEN / str(number), record)

    def _read_copies(self, count: int) -> list[SplitRecord]:
        return [read_split(self.path / _SEEN / str(number)) for number in range(1, count + 1)]

    @property
    def _list_of_seen(self) -> Path | None:
        """If `ensemble` or `calibrate` wrote this folder."""
        for name in (ENSEMBLE_FILE, CALIBRATION_FILE):
            if (self.path / name).exists() and not self.info.exists():
                return self.path / name
        return None

    def write_seen_by_members(self, members: Sequence[Seen | None], calibration: SplitRecord | None = None) -> None:
        """Make this the folder of an ensemble, or of a calibration."""
        runs: list[SplitRecord] = []
        earlier: list[SplitRecord] = []
        calibrations: list[SplitRecord] = []
        for seen in filter(None, members):
            if seen.knows_training:
                runs += seen.homes
            earlier += seen.earlier
            calibrations += seen.calibrations
        file = self.path / ENSEMBLE_FILE
        if calibration:
            calibrations.append(calibration)
            file = self.path / CALIBRATION_FILE
        self.write_copies([*runs, *earlier, *calibrations])
        is_partial = any(seen is None or seen.is_partial for seen in members)
        info = EnsembleInfo(
            runs=len(runs), earlier_runs=len(earlier), calibrations=len(calibrations), is_partial=is_partial
        )
        write_json(file, {"format_version": NEWEST[file.stem]} | info.model_dump())

    def _read_seen_by_members(self, file: Path) -> Seen | None:
        info = EnsembleInfo.parse(read_versioned(file.stem, file), f"{file} is damaged")
        trained = info.runs + info.earlier_runs
        records = self._read_copies(trained + info.calibrations)
        if not records:
            return None
        own, *peers = records[: info.runs] or [NO_SPLIT]
        return Seen(own, tuple(records[info.runs : trained]), tuple(peers), info.is_partial, tuple(records[trained:]))

    @contextmanager
    def claim(self, resume: bool) -> Iterator[None]:
        """Hold the folder for one run."""
        is_new = not self.path.exists()
        if not (self.path / LOCK_NAME).exists():  # A folder that is not ours must not even get a lock file.
            self._refuse_to_overwrite(resume)
        with locking(self.path, "run"):
            try:
                self._refuse_to_overwrite(resume)
                for half_written in list(self.path.rglob(f".*{PARTIAL_SUFFIX}")):
                    remove(half_written)
                yield
            finally:
                if is_new and not contents_of(self.path):
                    with suppress(OSError):
                        (self.path / LOCK_NAME).unlink()
                        self.path.rmdir()

    def _refuse_to_overwrite(self, resume: bool) -> None:
        out = option("out")
        if self.path.is_file():
            raise UserError(f"{self.path} is a file. {out} names a new folder for the run.")
        if self.info.exists():
            if not resume:
                advice = f"Continue it with {option('resume', True)}, or choose another {out}."
                raise UserError(f"{self.path} already holds a run. {advice}")
            return
        contents = contents_of(self.path)
        if (self.path / LOCK_NAME).exists():  # A run that was killed as it began has left its lock and its split.
            contents = [name for name in contents if not name.startswith(("split.", _SEEN))]
        if contents:
            raise UserError(f"{self.path} is not empty, and holds no run. Choose a new or empty folder for {out}.")


def seen_by(model: ModelPath) -> Seen | None:
    """None for a model that lies outside its run folder."""
    run = run_of(model)
    return RunFolder(run).read_seen() if run else None


def digests_in(card: ModelCard) -> dict[str, str]:
    """Of the whole sets that a model was made from, which is all that it knows of them without its run."""
    digests = card.training.get("sets") if isinstance(card.training, dict) else None
    return digests if isinstance(digests, dict) else {}
