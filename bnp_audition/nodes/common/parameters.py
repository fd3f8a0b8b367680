"""A node's parameters, with their descriptors, their validation and their conversion to the pipeline's types."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import fields
from typing import Any, get_args

from rcl_interfaces.msg import FloatingPointRange, IntegerRange, ParameterDescriptor, SetParametersResult
from rclpy.node import Node
from rclpy.parameter import Parameter

from bnp_audition.arrays.formats.array_file import load_array
from bnp_audition.arrays.geometry import MicrophoneArray
from bnp_audition.arrays.noise_profile import load_noise_profile
from bnp_audition.datatypes import Direction, Sector
from bnp_audition.errors import InputError
from bnp_audition.messages.conversion import DEFAULT_FRAME_ID
from bnp_audition.settings import Settings, validate_method


class Parameters:
    """The parsed parameters of `node`. `on_changed` receives the names of those that were set, after they are set."""

    def __init__(self, node: Node, on_changed: Callable[[set[str]], None]) -> None:
        self._node = node
        self._on_changed = on_changed
        self._parsers: dict[str, Callable[[Any], Any]] = {}
        self._parsed_values: dict[str, Any] = {}
        node.add_on_set_parameters_callback(self._validate_new_values)
        node.add_post_set_parameters_callback(self._apply_new_values)

    def __getitem__(self, name: str) -> Any:
        """Return the parsed value of `name`. An invalid initial value raises `InputError` on each access."""
        if name not in self._parsed_values:
            self._parsed_values[name] = self._parsers[name](self._node.get_parameter(name).value)
        return self._parsed_values[name]

    def get_settings[SettingsT: Settings](self, settings_type: type[SettingsT], prefix: str = "") -> SettingsT:
        """Return the instance of `settings_type` whose fields `declare_settings` declared with `prefix`."""
        return settings_type(**{field.name: self[prefix + field.name] for field in fields(settings_type)})

    def declare(
        self,
        name: str,
        default: Any,
        description: str,
        *,
        limits: tuple[float, float] | None = None,
        parse: Callable[[Any], Any] = lambda value: value,
        read_only: bool = False,
    ) -> None:
        """Declare a parameter. Its type is dynamic, so that a YAML file may give 1 for 1.0.

        Args:
            name: The parameter's name.
            default: The default value, which also determines the type.
            description: The text of `ros2 param describe`.
            limits: The minimum and the maximum of a number, inclusive.
            parse: Converts a value, and raises `InputError` if it is invalid.
            read_only: Whether the value can be set only at start-up.
        """
        descriptor = ParameterDescriptor(description=description, read_only=read_only, dynamic_typing=True)
        if limits and isinstance(default, float):
            descriptor.floating_point_range = [
                FloatingPointRange(from_value=float(limits[0]), to_value=float(limits[1]))
            ]
        elif limits:
            descriptor.integer_range = [IntegerRange(from_value=int(limits[0]), to_value=int(limits[1]))]
        self._node.declare_parameter(name, default, descriptor)
        self._parsers[name] = lambda value: parse(_convert_value(name, value, default, limits))

    def declare_numbers(
        self, name: str, description: str, parse: Callable[[list[float]], Any], default: str = ""
    ) -> None:
        """Declare `name` as a list of numbers for `parse`, with a `description` and a `default`.

        The list may also be a comma-separated string, because rqt edits only strings and YAML has no empty list.
        """
        self.declare(name, default, description)
        self._parsers[name] = lambda value: parse(_parse_numbers(name, value))

    def declare_settings(self, settings_type: type[Settings], prefix: str = "") -> None:
        """Declare each field of `settings_type` as a parameter, with `prefix` before its name."""
        for field in fields(settings_type):
            self.declare(
                prefix + field.name, field.default, field.metadata["description"], limits=field.metadata["range"]
            )

    def declare_array(self) -> None:
        """Declare `array`, whose value is a `MicrophoneArray`."""
        self.declare("array", "", "A preset, or a YAML, ODAS or HARK file.", parse=_load_array)

    def declare_pair(self, default: str = "") -> None:
        """Declare `pair` with a `default` such as "0,1". Its value is a list of indices, or None if it is empty."""
        self.declare_numbers("pair", "Use only these two microphones, counting from 0.", _parse_pair, default)

    def declare_frame_id(self) -> None:
        """Declare `frame_id`."""
        self.declare("frame_id", DEFAULT_FRAME_ID, "The coordinate frame of the array.")

    def declare_block_duration(self) -> None:
        """Declare `block_s`."""
        description = "The duration of the audio in each message. 0 selects 64 ms at 16 kHz, and otherwise 32 ms."
        self.declare("block_s", 0.0, description, limits=(0, 0.5))

    def declare_noise_profile(self) -> None:
        """Declare `noise_profile`, whose value is a `NoiseProfile` or None."""
        description = "A profile of the robot's own noise, from `bnp-audition noise`."
        self.declare("noise_profile", "", description, parse=lambda path: load_noise_profile(path) if path else None)

    def declare_method(self, method_type: object) -> None:
        """Declare `method`, whose choices are the values of the `Literal` `method_type`."""

        def parse_method(method: str) -> str:
            validate_method(method, method_type)
            return method

        self.declare("method", "auto", f"One of {', '.join(get_args(method_type))}.", parse=parse_method)

    def _validate_new_values(self, parameters: Sequence[Parameter]) -> SetParametersResult:
        try:
            for parameter in parameters:
                if parameter.name in self._parsers:
                    self._parsers[parameter.name](parameter.value)
        except InputError as error:
            return SetParametersResult(successful=False, reason=str(error))
        return SetParametersResult(successful=True)

    def _apply_new_values(self, parameters: Sequence[Parameter]) -> None:
        if names := {parameter.name for parameter in parameters} & self._parsers.keys():
            for name in names:
                self._parsed_values.pop(name, None)
            self._on_changed(names)


def split_names(text: str) -> frozenset[str]:
    """Return the names that commas or spaces separate in `text`."""
    return frozenset(text.replace(",", " ").split())


def parse_sectors(angles_deg: list[float]) -> list[Sector]:
    """Return a sector for each start and end in `angles_deg`."""
    return [Sector(*limits_deg) for limits_deg in _split_into_pairs(angles_deg)]


def parse_directions(angles_deg: list[float]) -> list[Direction]:
    """Return a direction for each azimuth and elevation in `angles_deg`."""
    return [Direction(*direction_deg) for direction_deg in _split_into_pairs(angles_deg)]


def _split_into_pairs(angles_deg: list[float]) -> list[tuple[float, float]]:
    if len(angles_deg) % 2:
        raise InputError(f"Expected two angles for each range or direction, got {angles_deg}.")
    return list(zip(angles_deg[::2], angles_deg[1::2], strict=True))


def _convert_value(name: str, value: Any, default: Any, limits: tuple[float, float] | None) -> Any:
    if isinstance(default, str) and isinstance(value, str | int | float):
        return str(value)
    if type(value) is not type(default) and (type(default), type(value)) != (float, int):
        raise InputError(f"Expected the parameter {name} to be of type {type(default).__name__}, got {value!r}.")
    if limits and not limits[0] <= value <= limits[1]:
        raise InputError(f"Expected the parameter {name} to be from {limits[0]:g} to {limits[1]:g}, got {value}.")
    return type(default)(value)


def _parse_numbers(name: str, value: Any) -> list[float]:
    try:
        parts = value.strip("[]").replace(",", " ").split() if isinstance(value, str) else value
        return [float(part) for part in parts]
    except (TypeError, ValueError) as error:
        raise InputError(f"Expected the parameter {name} to be comma-separated numbers, got {value!r}.") from error


def _parse_pair(numbers: list[float]) -> list[int] | None:
    if not all(number.is_integer() for number in numbers):
        raise InputError(f"Expected the parameter pair to be two microphone indices, got {numbers}.")
    return [int(number) for number in numbers] or None


def _load_array(description: str) -> MicrophoneArray:
    if not description:
        raise InputError("The parameter array is not set; give a preset or an array file.")
    return load_array(description)
