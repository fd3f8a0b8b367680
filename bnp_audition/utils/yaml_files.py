"""Reading the small, versioned YAML files that users edit: array files and trained models."""

from __future__ import annotations

import reprlib
from collections.abc import Collection
from pathlib import Path
from typing import Any

import yaml

from bnp_audition.errors import InputError
from bnp_audition.utils.limited_reads import read_limited_bytes


class _StringLoader(yaml.BaseLoader):
    """A loader that rejects duplicate keys and returns every scalar as a string.

    YAML 1.1's implicit typing would read 1e-2 as a string and 010 as eight, so the caller converts the scalars.
    """

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        mapping = super().construct_mapping(node, deep)
        if len(mapping) < len(node.value):
            raise yaml.MarkedYAMLError(problem="duplicate key", problem_mark=node.start_mark)
        return mapping


def format_yaml_value(value: object) -> str:
    """Return an abbreviated `repr` of `value` for an error message; YAML aliases can make the full one very long."""
    return reprlib.Repr(maxlevel=1).repr(value)


def read_yaml_mapping(
    path: Path, file_type: str, *, max_version: int, required_keys: Collection[str], optional_keys: Collection[str] = ()
) -> dict[str, Any]:
    """Read a YAML file of at most 1 MB, and validate its format version and its top-level keys.

    Args:
        path: The file to read.
        file_type: What the file should be, for error messages, such as "an array file".
        max_version: The latest supported format version. A file without a `max_version` key has version 1.
        required_keys: The keys that the file must have.
        optional_keys: The other keys that it may have.

    Returns:
        The top-level mapping without `max_version`. Every scalar is a string.
    """
    try:
        mapping = yaml.load(read_limited_bytes(path, file_type, max_megabytes=1), _StringLoader)
    except yaml.MarkedYAMLError as error:
        line_number = error.problem_mark.line + 1 if error.problem_mark else 1
        raise InputError(f"{path} is not valid YAML ({error.problem}); correct line {line_number}.") from error
    except (yaml.YAMLError, RecursionError) as error:
        raise InputError(f"{path} cannot be decoded as YAML; save it as {file_type} in UTF-8.") from error
    if not isinstance(mapping, dict):
        mapping = {}

    file_version = mapping.pop("version", "1")
    if file_version not in [str(supported) for supported in range(1, max_version + 1)]:
        raise InputError(
            f"{path} has format version {format_yaml_value(file_version)}, but the latest supported version is "
            f"{max_version}; upgrade bnp_audition to read it."
        )
    for key in required_keys:
        if key not in mapping:
            raise InputError(f"{path} has no `{key}` key, which {file_type} requires; add it, or check the path.")
    allowed_keys = [*required_keys, *optional_keys]
    for key in mapping:
        if key not in allowed_keys:
            raise InputError(f"{path} has the unknown key {key!r}; use only {', '.join(allowed_keys)}.")
    return mapping
