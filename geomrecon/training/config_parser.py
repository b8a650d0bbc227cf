"""Reads settings from YAML and from NAME=VALUE text.

A value is converted to the type that its setting declares. YAML's implicit typing is not used,
since it reads the directory `007` as 7 and the class name `no` as false.
"""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path, PurePath
from types import NoneType, UnionType
from typing import Any, get_args, get_origin

import yaml
from pydantic import TypeAdapter, ValidationError
from yaml import MappingNode, Node, ScalarNode, SequenceNode

SettingTypes = Mapping[str, Any]  # from a dotted name, such as "data.rooms.val", to its type

TYPE_DESCRIPTIONS = {bool: "true or false", int: "an integer", float: "a number", str: "text"}
_TAG_PREFIX = "tag:yaml.org,2002:"
_NULL_TAG, _STRING_TAG = f"{_TAG_PREFIX}null", f"{_TAG_PREFIX}str"
_PATH_TAG_PREFIX = f"{_TAG_PREFIX}python/object/apply:pathlib."  # Version 1 wrote a `Path` so.
_QUOTES = ("'", '"')


def read_setting_nodes(path: Path, types: SettingTypes) -> dict[str, Node]:
    """The unconverted value of each setting in a YAML file."""
    with path.open("rb") as file:
        try:
            root = yaml.compose(file, yaml.SafeLoader)
        except yaml.YAMLError as error:
            raise ValueError(" ".join(str(error).split())) from error
    if root is None:
        return {}
    if not isinstance(root, MappingNode):
        raise ValueError("the file must hold sections such as `model:` and `train:`")
    return _collect_nodes("", root, types)


def parse_changes(changes: Sequence[str], types: SettingTypes) -> dict[str, Node]:
    """The unconverted value of each setting in `changes`. A later change overrides an earlier."""
    if isinstance(changes, str):
        raise TypeError(f"changes must be a list of NAME=VALUE strings, got {changes!r}")
    nodes: dict[str, Node] = {}
    for change in changes:
        name, separator, text = change.partition("=")
        if not separator or not name:
            raise ValueError(f"a change must be NAME=VALUE, got {change!r}")
        _check_name(name, types)
        try:
            node = _parse_text(text, _strip_none(types.get(name, dict)))
        except yaml.YAMLError as error:
            raise ValueError(f"the value of {name} is not valid YAML, got {text!r}") from error
        nodes |= _collect_nodes(name, node, types)
    return nodes


def convert_node(name: str, node: Node, declared_type: Any) -> Any:
    """The value of the setting `name`. A null is `None` only where `declared_type` allows it."""
    value_type = _strip_none(declared_type)
    if node.tag == _NULL_TAG and (value_type != declared_type or value_type is Any):
        return None
    if get_origin(value_type) is list:
        if not isinstance(node, SequenceNode):
            raise ValueError(f"{name} must be a list in brackets, got {_describe_node(node)}")
        return [convert_node(name, item, *get_args(value_type)) for item in node.value]
    if node.tag.startswith(_PATH_TAG_PREFIX) and value_type is str:
        return str(PurePath(*(part.value for part in node.value)))
    if isinstance(node, ScalarNode) and node.tag.startswith(_TAG_PREFIX):
        for candidate_type in (int, float, bool, str) if value_type is Any else (value_type,):
            if candidate_type is str:
                return node.value
            with suppress(ValidationError):
                return TypeAdapter(candidate_type).validate_python(node.value)
    expected = TYPE_DESCRIPTIONS.get(value_type, "a single value")
    raise ValueError(f"{name} must be {expected}, got {_describe_node(node)}")


def _strip_none(declared_type: Any) -> Any:
    if isinstance(declared_type, UnionType):
        return next(member for member in get_args(declared_type) if member is not NoneType)
    return declared_type


def _parse_text(text: str, value_type: Any) -> Node:
    """Unquoted text is verbatim, so that `#`, `*` or `{` in a path is not YAML syntax."""
    if text in ("", "null"):
        return ScalarNode(_NULL_TAG, text)
    if value_type == list[str] and text.startswith("[") and text.endswith("]"):
        items = [item.strip() for item in text[1:-1].split(",") if item.strip()]
        if not any(item.startswith(_QUOTES) for item in items):
            item_nodes = [ScalarNode(_STRING_TAG, item) for item in items]
            return SequenceNode(f"{_TAG_PREFIX}seq", item_nodes)
    is_quoted = text.startswith(_QUOTES) and text.endswith(text[0])
    if is_quoted or value_type is dict or get_origin(value_type) is list:
        return yaml.compose(text, yaml.SafeLoader) or ScalarNode(_STRING_TAG, text)
    return ScalarNode(_STRING_TAG, text)


def _collect_nodes(name: str, node: Node, types: SettingTypes) -> dict[str, Node]:
    if name in types:
        return {name: node}
    nodes: dict[str, Node] = {}
    child_names = set()
    for child_name, child in _iterate_children(name, node):
        _check_name(child_name, types)
        child_nodes = _collect_nodes(child_name, child, types)
        if child_name in child_names or not nodes.keys().isdisjoint(child_nodes):
            raise ValueError(f"duplicate key {child_name}")
        child_names.add(child_name)
        nodes |= child_nodes
    return nodes


def _iterate_children(name: str, node: Node) -> Iterator[tuple[str, Node]]:
    if not isinstance(node, MappingNode):
        raise ValueError(f"{name} must be a mapping of settings, got {_describe_node(node)}")
    for key, child in node.value:
        key_text = key.value if isinstance(key, ScalarNode) else _describe_node(key)
        yield f"{name}.{key_text}".removeprefix("."), child


def _check_name(name: str, types: SettingTypes) -> None:
    if not any(f"{known_name}.".startswith(f"{name}.") for known_name in types):
        raise ValueError(f"there is no setting {name!r}")


def _describe_node(node: Node) -> str:
    if not node.tag.startswith(_TAG_PREFIX):
        return f"the YAML tag {node.tag!r}"
    if isinstance(node, ScalarNode):
        return repr(node.value)
    return "a list" if isinstance(node, SequenceNode) else "a mapping"
