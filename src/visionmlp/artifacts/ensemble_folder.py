"""An ensemble's model folder: its own card, and an ordinary model folder for each member."""

import shutil
from collections.abc import Sequence
from pathlib import Path

from visionmlp.artifacts.card_file import card_fields, read_card, write_readme
from visionmlp.artifacts.locating import CONFIG, MEMBERS, WEIGHTS
from visionmlp.artifacts.model_card import Member, ModelCard
from visionmlp.artifacts.model_folder import ModelFolder, read_model_folder
from visionmlp.core.errors import UserError
from visionmlp.core.files import new_folder, write_json


def member_folders(folder: Path, card: ModelCard) -> list[Path]:
    return [folder / MEMBERS / str(number) for number in range(1, len(card.members) + 1)]


def write_ensemble_folder(path: Path, card: ModelCard, sources: Sequence[Path]) -> None:
    """`sources` are the members' model folders, which are copied."""
    with new_folder(path) as staged:
        for source, copy in zip(sources, member_folders(staged, card), strict=True):
            copy.mkdir(parents=True)
            for name in (CONFIG, WEIGHTS):
                shutil.copyfile(source / name, copy / name)
            write_readme(copy, read_card(copy / CONFIG))
        write_json(staged / CONFIG, {"architecture": card.architecture} | card_fields(card))
        write_readme(staged, card)


def read_members(folder: Path, card: ModelCard) -> list[ModelFolder]:
    members = []
    for expected, path in zip(card.members, member_folders(folder, card), strict=True):
        member = read_model_folder(path)
        if Member.of(member.card, expected.weight) != expected or set(member.card.classes) != set(card.classes):
            raise UserError(f"{path} is not the member that {folder / CONFIG} describes. Copy the ensemble again.")
        members.append(member)
    return members
