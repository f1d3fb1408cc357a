"""Reads a YAML file into a configuration model, with errors that name the line and the remedy."""

import json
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
_TEXT = "tag:yaml.org,2002:str"
_ZERO_PADDED = re.compile(r"[-+]?0\d+")
# For pydantic's own errors, whose words are meant for programmers.
_PROBLEMS = {
    "model_type": "this should be a set of `key: value` settings.",
    "dict_type": "this should be a set of `key: value` settings.",
    "list_type": "this should be a list. Put square brackets round it, as in [0].",
    "tuple_type": "this should be a list. Put square brackets round it, as in [0].",
    "string_type": "this should be text. Put quotes round it.",
    "float_parsing": "this should be a number. Write it with a decimal point and without a unit.",
}

Config = TypeVar("Config", bound=BaseModel)


def load(path: Path, model: type[Config]) -> Config:
    root, content = _parse(path)
    if content and content.keys().isdisjoint(model.model_fields):
        keys = ", ".join(key for key, field in model.model_fields.items() if field.is_required())
        raise UserError(
            f"{path} is not a {model.__name__.lower()} file, which has {keys}. Name the right file."
        )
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
        # Text pasted from a page or a mail has no-break spaces, which look like spaces and are not to YAML.
        loader = yaml.SafeLoader(data.decode(json.detect_encoding(data)).replace("\xa0", " "))
        root = loader.get_single_node()
        if not isinstance(root, yaml.MappingNode):
            raise UserError(f"{path} holds no `key: value` settings. Check that it is the right file.")
        _check_structure(path, root)
        return root, loader.construct_document(root)
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        raise UserError(f"{path}, line {line}: {_syntax_problem(error.problem or '')}") from None
    except (yaml.YAMLError, UnicodeError):
        raise UserError(
            f"{path} is not UTF-8 text. Check that it is the right file, and save it as UTF-8."
        ) from None
    except ValueError as error:
        raise UserError(f"{path}: {error}. Put quotes round values that only look like dates.") from None
    except RecursionError:
        raise UserError(f"{path} nests more than {MAX_DEPTH} levels deep. Check its brackets.") from None


def _syntax_problem(problem: str) -> str:
    if "cannot start any token" in problem:
        if "\\t" in problem:
            return "there is a tab. Indent with spaces, and put spaces after colons."
        return f"{problem.split()[2]} cannot begin a name or value. Put quotes round it, or remove it."
    # The parser quotes words from the file, and one might be a password written there by mistake.
    problem = re.sub(r" '(?!<)[^']{3,}'", "", problem)
    return f"{problem}. Check the indentation, the brackets, the quotes, and the space after each colon."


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
        elif _ZERO_PADDED.fullmatch(node.value):
            # YAML would read the tag 0103 as 67, and the limit 010 as 8.
            node.tag = _TEXT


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
            key.tag = _TEXT


def _describe(path: Path, root: yaml.Node, model: type[BaseModel], error: ErrorDetails) -> str:
    keys, line = _locate(root, error["loc"])
    last = str(error["loc"][-1]) if error["loc"] else ""
    if error["type"] == "extra_forbidden":
        problem = _unknown_key(last, _keys_of(model))
    elif error["type"] == "missing":
        problem = f"the key {last} is missing. Add it."
    elif error["input"] is None:
        problem = "this has no value. Give it one, or remove it."
    else:
        problem = _PROBLEMS.get(error["type"], error["msg"].removeprefix("Value error, ") + ".")
    return f"{path}, line {line}: " + (f"{'.'.join(keys)}: {problem}" if keys else problem)


def _unknown_key(key: str, known: set[str]) -> str:
    if key.isdigit():
        return "a comma has cut a number in two. Write decimals with a point, and no mark between thousands."
    if ":" in key:
        return "put a space after the colon."
    if key in known:
        return "this key belongs elsewhere. Check its indentation."
    near = get_close_matches(key.lower(), known, n=1)
    return f"unknown key. Did you mean {near[0]}?" if near else "unknown key. Remove it."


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
