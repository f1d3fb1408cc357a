"""Reads a YAML file into a configuration model, with errors that name the line and the remedy."""

import re
from collections.abc import Sequence
from difflib import get_close_matches
from pathlib import Path
from typing import Any, TypeVar, get_args

import yaml
from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from koopline_edge.errors import UserError

MAX_FILE_BYTES = 4_000_000
MAX_DEPTH = 20
MAX_VALUES = 500_000
_ERRORS_SHOWN = 5

Config = TypeVar("Config", bound=BaseModel)


def load(path: Path, model: type[Config]) -> Config:
    root, content = _parse(path)
    try:
        return model.model_validate(content, context={"folder": path.parent})
    except ValidationError as invalid:
        errors = invalid.errors()
        lines = [_describe(path, root, model, error) for error in errors[:_ERRORS_SHOWN]]
        if len(errors) > _ERRORS_SHOWN:
            lines.append(f"... and {len(errors) - _ERRORS_SHOWN} more.")
        raise UserError("\n".join(lines)) from None


def _parse(path: Path) -> tuple[yaml.Node, Any]:
    try:
        with path.open("rb") as file:
            data = file.read(MAX_FILE_BYTES + 1)
    except OSError as error:
        raise UserError(f"{path}: {error.strerror}. Check the path and its permissions.") from None
    if len(data) > MAX_FILE_BYTES:
        raise UserError(f"{path} is over {MAX_FILE_BYTES:,} bytes. Check that it is the right file.")
    try:
        loader = yaml.SafeLoader(data)
        root = loader.get_single_node()
        if not isinstance(root, yaml.MappingNode):
            raise UserError(f"{path} holds no `key: value` settings. Check that it is the right file.")
        _check_structure(path, root)
        return root, loader.construct_document(root)
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        # The parser quotes words from the file, and one might be a password written there by mistake.
        problem = re.sub(r" '(?!<)[^']{3,}'", "", error.problem or "")
        raise UserError(
            f"{path}, line {line}: {problem}. Indent with spaces, and check the brackets and quotes."
        ) from None
    except yaml.YAMLError:
        raise UserError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    except ValueError as error:
        raise UserError(f"{path}: {error}. Put quotes round values that only look like dates.") from None
    except RecursionError:
        raise UserError(f"{path} nests more than {MAX_DEPTH} levels deep. Check its brackets.") from None


def _check_structure(path: Path, root: yaml.Node) -> None:
    """Bounds what aliases can expand to, and refuses repeated keys, of which YAML would keep the last."""
    waiting, seen = [(root, 0)], 0
    while waiting:
        node, depth = waiting.pop()
        seen += 1
        if depth > MAX_DEPTH or seen > MAX_VALUES:
            raise UserError(f"{path} is over {MAX_DEPTH} levels deep or {MAX_VALUES:,} values long.")
        if isinstance(node, yaml.SequenceNode):
            waiting.extend((item, depth + 1) for item in node.value)
        elif isinstance(node, yaml.MappingNode):
            _check_keys(path, node)
            waiting.extend((value, depth + 1) for _, value in node.value)


def _check_keys(path: Path, mapping: yaml.MappingNode) -> None:
    names = set()
    for key, _ in mapping.value:
        place = f"{path}, line {key.start_mark.line + 1}"
        if not isinstance(key, yaml.ScalarNode):
            raise UserError(f"{place}: a key must be a plain name. Put quotes round it.")
        if key.value in names:
            raise UserError(f"{place}: {key.value} is given twice. Remove or rename one.")
        names.add(key.value)
        if key.value != "<<":
            # Tags are called NO, On or 0103, which YAML would turn into booleans and octal numbers.
            key.tag = "tag:yaml.org,2002:str"


def _describe(path: Path, root: yaml.Node, model: type[BaseModel], error: ErrorDetails) -> str:
    keys, line = _locate(root, error["loc"])
    last = str(error["loc"][-1]) if error["loc"] else ""
    if error["type"] == "extra_forbidden":
        near = get_close_matches(last, _keys_of(model), n=1)
        problem = f"unknown key. Did you mean {near[0]}?" if near else "unknown key. Remove it."
    elif error["type"] == "missing":
        problem = f"the key {last} is missing. Add it."
    elif error["type"] in ("model_type", "dict_type"):
        problem = "this should be a set of `key: value` settings."
    else:
        problem = error["msg"].removeprefix("Value error, ") + "."
    return f"{path}, line {line}: " + (f"{'.'.join(keys)}: {problem}" if keys else problem)


def _locate(node: yaml.Node, location: Sequence[int | str]) -> tuple[list[str], int]:
    """The keys of a pydantic error's location that stand in the file, and the line of the last one."""
    keys, mark = [], node.start_mark
    for step in location:
        if isinstance(node, yaml.SequenceNode) and isinstance(step, int) and step < len(node.value):
            node = node.value[step]
            mark = node.start_mark
            keys.append(str(step + 1))
        elif isinstance(node, yaml.MappingNode):
            for key, value in node.value:
                if key.value == step:
                    node, mark = value, key.start_mark
                    keys.append(key.value)
    return keys, mark.line + 1


def _keys_of(annotation: Any) -> set[str]:
    if isinstance(annotation, type) and not get_args(annotation) and issubclass(annotation, BaseModel):
        fields = annotation.model_fields
        return set(fields).union(*(_keys_of(field.annotation) for field in fields.values()))
    return set().union(*(_keys_of(argument) for argument in get_args(annotation)))
