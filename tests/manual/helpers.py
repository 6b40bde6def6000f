"""Finds the examples on a page, and runs them cut down."""

import re
import shlex
from pathlib import Path

import visionmlp

ROOT = Path(__file__).parents[2]


def blocks(page, *languages):
    """Without the recorded experiments, which are no examples."""
    text = re.sub("<!-- commands .*?<!-- end -->", "", (ROOT / page).read_text("utf-8"), flags=re.DOTALL)
    found = re.findall(r"^```(\w+)\n(.*?)^```", text, re.MULTILINE | re.DOTALL)
    return [code for language, code in found if language in languages]


def words_of(line):
    """Those of a `visionmlp` command, without what the shell or torchrun would take. None for any other line."""
    found = re.search(r"(?:^|&& |-m )visionmlp (.*?)(?: > \S+)?$", line)
    return shlex.split(found[1], comments=True) if found else None


def commands(page):
    lines = "".join(blocks(page, "sh")).replace("\\\n", "").splitlines()
    return list(filter(None, map(words_of, lines)))


def cut_down(setattr):
    """One epoch, and few resamples. The commands call these functions too."""
    train, evaluate = visionmlp.train, visionmlp.evaluate
    setattr(visionmlp, "train", lambda *given, **named: train(*given, **named | {"epochs": 1}))
    setattr(visionmlp, "evaluate", lambda *given, **named: evaluate(*given, **named | {"resamples": 20}))
