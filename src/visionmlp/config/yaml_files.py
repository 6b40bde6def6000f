"""Reading the YAML files that people write: recipes, plans and source files."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from visionmlp.core.errors import UserError
from visionmlp.core.limits import MAX_YAML_BYTES, MAX_YAML_DEPTH
from visionmlp.core.text import read_text


class _TextLoader(yaml.SafeLoader):
    """Leaves scalars as typed, for the schema to convert: YAML's own guesses turn `no` to False and `007` to 7."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        keys = set()
        for key, _ in node.value:
            if isinstance(key, yaml.ScalarNode):
                if key.value in keys:
                    raise yaml.MarkedYAMLError(problem=f"{key.value!r} is given twice", problem_mark=key.start_mark)
                keys.add(key.value)
        return super().construct_mapping(node, deep)


_TextLoader.yaml_implicit_resolvers = {
    first: [(tag, pattern) for tag, pattern in resolvers if tag.endswith(":null")]
    for first, resolvers in yaml.SafeLoader.yaml_implicit_resolvers.items()
}


@dataclass
class _Extent:
    """How long and how deep a value is once its aliases are written out."""

    anchor: str | None = None
    length: int = 1
    depth: int = 0


def read_yaml(path: Path) -> dict[str, Any]:
    """The mapping in a YAML file, with every scalar but null as text."""
    if path.is_file() and path.stat().st_size > MAX_YAML_BYTES:
        raise UserError(f"{path} is larger than the limit for a YAML file, {MAX_YAML_BYTES:,} bytes.")
    text = read_text(path)[0]
    try:
        _check_limits(path, text)
        content = yaml.load(text, _TextLoader)
    except yaml.YAMLError as error:
        mark = getattr(error, "problem_mark", None)
        line = f", line {mark.line + 1}" if mark else ""
        raise UserError(f"{path}{line}: not valid YAML: {getattr(error, 'problem', error)}.") from error
    if not isinstance(content, dict):
        raise UserError(f"{path} must hold lines of the form `name: value`.")
    return content


def _check_limits(path: Path, text: str) -> None:
    """A few lines of aliases can stand for billions of values. The parser's events tell that before any is built."""
    unfinished = [_Extent()]
    anchored: dict[str | None, _Extent] = {}
    for event in yaml.parse(text, _TextLoader):
        where = f"{path}, line {event.start_mark.line + 1 if event.start_mark else 1}"
        if isinstance(event, yaml.CollectionStartEvent):
            unfinished.append(_Extent(event.anchor))
        elif isinstance(event, yaml.CollectionEndEvent | yaml.ScalarEvent | yaml.AliasEvent):
            if isinstance(event, yaml.AliasEvent):
                if any(outer.anchor == event.anchor for outer in unfinished):
                    raise UserError(f"{where}: the alias *{event.anchor} stands inside the value that it names.")
                value = anchored.get(event.anchor, _Extent())  # The loader reports an unknown one.
            elif isinstance(event, yaml.ScalarEvent):
                value = _Extent(event.anchor, len(event.value) + 1)
            else:
                value = unfinished.pop()
            anchored[value.anchor] = value
            unfinished[-1].length += value.length
            unfinished[-1].depth = max(unfinished[-1].depth, value.depth + 1)
        if len(unfinished) - 1 + unfinished[-1].depth > MAX_YAML_DEPTH:
            raise UserError(f"{where}: values are nested more deeply than the limit of {MAX_YAML_DEPTH} levels.")
        if unfinished[-1].length > MAX_YAML_BYTES:
            raise UserError(f"{where}: with its aliases written out, it passes the limit of {MAX_YAML_BYTES:,} bytes.")
