"""Message types for the rosbags library, which works without a ROS installation."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from bnp_audition.utils.optional_imports import import_optional

_INSTALLED_DEFINITIONS = Path(__file__).with_name("definitions")
_SOURCE_TREE_DEFINITIONS = Path(__file__).parents[2] / "msg"


def make_typestore(audio_common_definitions: Mapping[str, str] | None = None) -> Any:
    """Return a rosbags typestore with the standard ROS 2 message types and those of this package.

    `audio_common_definitions` adds one of the two `audio_common_msgs` packages; it maps type names to definitions.
    """
    typesys = import_optional("rosbags.typesys")
    directory = _INSTALLED_DEFINITIONS if _INSTALLED_DEFINITIONS.is_dir() else _SOURCE_TREE_DEFINITIONS
    definitions = {f"bnp_audition/msg/{path.stem}": path.read_text() for path in directory.glob("*.msg")}
    for name, definition in (audio_common_definitions or {}).items():
        definitions[f"audio_common_msgs/msg/{name}"] = definition
    typestore = typesys.get_typestore(typesys.Stores.ROS2_JAZZY)
    for message_type, definition in definitions.items():
        typestore.register(typesys.get_types_from_msg(definition, message_type))
    return typestore


class BagMessageFactory:
    """A `MessageFactory` for the types in a rosbags `typestore`. As in rclpy, omitted fields get default values."""

    def __init__(self, typestore: Any) -> None:
        self._typestore = typestore

    def __call__(self, message_type: str, /, **fields: Any) -> Any:
        """Return a message with `fields`. `message_type` is `package/Name` or `package/msg/Name`."""
        if "/msg/" not in message_type:
            message_type = message_type.replace("/", "/msg/")
        _constants, field_definitions = self._typestore.fielddefs[message_type]
        for name, (node_type, descriptor) in field_definitions:
            if name not in fields:
                fields[name] = self._make_default_value(node_type.name, descriptor)
        return self._typestore.types[message_type](**fields)

    def _make_default_value(self, node_type: str, descriptor: Any) -> Any:
        """Return the default for a rosbags `node_type`: BASE (primitive), NAME (nested message), ARRAY or SEQUENCE."""
        if node_type == "BASE":
            return "" if descriptor[0] == "string" else 0
        if node_type == "NAME":
            return self(descriptor)
        (element_node_type, element_descriptor), length = descriptor
        if element_node_type.name == "BASE" and element_descriptor[0] != "string":
            return np.zeros(length if node_type == "ARRAY" else 0, element_descriptor[0])
        return []
