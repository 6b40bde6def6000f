"""Names for the classes of a checkpoint, which holds only their number."""

from collections import Counter
from pathlib import Path

from timm.data import ImageNetInfo

from visionmlp.core.errors import UserError
from visionmlp.core.naming import option
from visionmlp.core.terminal import log
from visionmlp.core.text import read_text

WORDNET = "wordnet"

_IMAGENET_CLASSES = 1000


def class_names(source: str | None, count: int) -> tuple[str, ...]:
    if source is None and count != _IMAGENET_CLASSES:
        log.info(f"The classes are named 0 to {count - 1}; a file in {option('classes')} names them.")
        return tuple(map(str, range(count)))
    names = _imagenet_names(as_ids=source == WORDNET) if source in (None, WORDNET) else _read_names(Path(source or ""))
    if len(names) != count:
        raise UserError(
            f"{option('classes', source)} gives {len(names)} names, and the checkpoint has {count} classes."
        )
    if repeated := [name for name, times in Counter(names).items() if times > 1]:
        raise UserError(f"{source} has {repeated[0]!r} twice. Give each class its own name.")
    return tuple(names)


def _imagenet_names(as_ids: bool) -> list[str]:
    info = ImageNetInfo("imagenet-1k")
    ids = info.label_names()
    words = [info.label_name_to_description(synset).partition(",")[0] for synset in ids]
    # A few words name two classes: crane is a bird and a machine.
    unique = [word if words.count(word) == 1 else f"{word} ({synset})" for word, synset in zip(words, ids, strict=True)]
    return ids if as_ids else unique


def _read_names(path: Path) -> list[str]:
    return [line.strip() for line in read_text(path)[0].splitlines() if line.strip()]
