"""YAML array files, the package's presets, and the dispatch to the readers of the other formats."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Any

import numpy as np
import yaml

from bnp_audition.arrays.formats.hark import read_hark_zip
from bnp_audition.arrays.formats.impulse_responses import read_impulse_responses
from bnp_audition.arrays.formats.odas import read_odas_config
from bnp_audition.arrays.formats.sofa import read_sofa
from bnp_audition.arrays.formats.transfer_function_encoding import decode_transfer_functions, encode_transfer_functions
from bnp_audition.arrays.geometry import MicrophoneArray
from bnp_audition.errors import InputError
from bnp_audition.utils.yaml_files import format_yaml_value, read_yaml_mapping

type ArrayDescription = MicrophoneArray | str | os.PathLike[str]
"""An array, a preset's name, or a path that `load_array` can read."""

FORMAT_VERSION = 2
"""The latest version. Version 2 adds `transfer_functions`; a file without that key is written as version 1."""
FILE_PREFIX = "# bnp_audition array, calibrated"
_PRESET_DIRECTORY = Path(__file__).parents[1] / "presets"
_INTEGER_KEYS = ("device_channels", "playback_channel", "sample_rate")
_OPTIONAL_KEYS = ("name", "channels", *_INTEGER_KEYS, "channels_rotate", "speed_of_sound", "unverified")
_READERS_BY_SUFFIX = {".cfg": read_odas_config, ".zip": read_hark_zip, ".sofa": read_sofa}


def list_preset_names() -> list[str]:
    """Return the sorted names of the array presets."""
    return sorted(path.stem for path in _PRESET_DIRECTORY.glob("*.yaml"))


def load_array(description: ArrayDescription) -> MicrophoneArray:
    """Return the array that `description` specifies, or raise `InputError`.

    `description` is a preset's name, a YAML array file, an ODAS `.cfg`, a HARK `.zip`, an AES69 `.sofa`, a directory
    of impulse responses, or a `MicrophoneArray`, which is returned unchanged.
    """
    if isinstance(description, MicrophoneArray):
        return description
    name = os.fspath(description).lower()
    path = _PRESET_DIRECTORY / f"{name}.yaml" if name in list_preset_names() else Path(description)
    if not description or not os.path.exists(path):  # noqa: PTH110 (Path.exists can raise before Python 3.14)
        raise InputError(
            f"The array {os.fspath(description)!r} is neither a file nor a preset; "
            f"give an array file or one of: {', '.join(list_preset_names())}."
        )
    try:
        if path.is_dir():
            return read_impulse_responses(path)
        return _READERS_BY_SUFFIX.get(path.suffix.lower(), _read_array_file)(path)
    except InputError as error:
        if str(error).startswith(str(path)):
            raise
        raise InputError(f"{path}: {error}") from error


def array_to_yaml(array: MicrophoneArray) -> str:
    """Return the content of a YAML array file for `array`, with its measured transfer functions if it has any."""
    positions = array.positions.round(5) + 0.0  # adding 0.0 converts −0.0 to 0.0
    content = {"version": 1 if array.transfer_functions is None else FORMAT_VERSION, "microphones": positions.tolist()}
    for key in _OPTIONAL_KEYS:
        value = getattr(array, key)
        if value != getattr(MicrophoneArray, key):  # the class attribute is the field's default
            content[key] = list(value) if key == "channels" else value
    text = f"{FILE_PREFIX}\n{yaml.safe_dump(content, sort_keys=False, default_flow_style=None, allow_unicode=True)}"
    if array.transfer_functions is not None:
        encoded = encode_transfer_functions(array.transfer_functions)
        text += yaml.safe_dump({"transfer_functions": encoded}, sort_keys=False)
    return text


def _read_array_file(path: Path) -> MicrophoneArray:
    content = read_yaml_mapping(
        path,
        "an array file",
        max_version=FORMAT_VERSION,
        required_keys=["microphones"],
        optional_keys=[*_OPTIONAL_KEYS, "transfer_functions"],
    )
    microphones = content.pop("microphones")
    if not isinstance(microphones, list):
        raise InputError(
            f"`microphones` is {format_yaml_value(microphones)}, not a list; "
            "write [[x, y, z], [x, y, z], ...] in meters."
        )
    positions = [_parse_position(index, value) for index, value in enumerate(microphones)]
    encoded = content.pop("transfer_functions", None)
    options = {key: _parse_optional_value(key, value) for key, value in content.items() if value != ""}
    if encoded is not None:
        options["transfer_functions"] = decode_transfer_functions(encoded, len(positions))
    return MicrophoneArray(np.reshape(positions, (-1, 3)), **options)


def _parse_position(index: int, value: Any) -> list[float]:
    """Return the coordinates in `value`, which is element `index` of `microphones`."""
    message = (
        f"Microphone {index} (counting from 0) has the position {format_yaml_value(value)}, not three numbers; "
        "write [x, y, z] in meters, with decimal points and no units."
    )
    if not isinstance(value, list) or len(value) != 3:
        raise InputError(message)
    try:
        return [float(coordinate) for coordinate in value]
    except (TypeError, ValueError) as error:
        raise InputError(message) from error


def _parse_optional_value(key: str, value: Any) -> Any:
    """Convert `value` to the type of the `MicrophoneArray` field `key`."""
    if key in _INTEGER_KEYS:
        return _parse_integer(key, value)
    if key == "speed_of_sound":
        try:
            return float(value)
        except (TypeError, ValueError) as error:
            raise InputError(
                f"`{key}` is {format_yaml_value(value)}; write a number in m/s, without a unit."
            ) from error
    if key == "channels":
        if not isinstance(value, list):
            raise InputError(
                f"`channels` is {format_yaml_value(value)}, not a list; write it like `channels: [1, 2, 3, 4]`."
            )
        return tuple(_parse_integer(key, channel) for channel in value)
    if key == "channels_rotate":
        if not isinstance(value, str) or value.lower() not in ("true", "false"):
            raise InputError(f"`channels_rotate` is {format_yaml_value(value)}; write true or false.")
        return value.lower() == "true"
    if not isinstance(value, str):
        raise InputError(f"`{key}` is {format_yaml_value(value)}, not a string; put it in quotes.")
    return value


def _parse_integer(key: str, value: Any) -> int:
    try:
        return int(value)
    except (TypeError, ValueError) as error:
        raise InputError(f"`{key}` has the value {format_yaml_value(value)}; write an integer.") from error
