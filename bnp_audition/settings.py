"""The base class of each method's settings, and the names of the methods.

A setting carries its default, description and range, so that nodes and commands need not repeat them.
"""

from __future__ import annotations

from dataclasses import dataclass, field, fields
from typing import Any, Literal, get_args

from bnp_audition.errors import InputError

StereoMethod = Literal["kde", "hough", "gcc", "duet"]
SamplerMethod = Literal["hdp", "dpar", "single", "cascade"]
TrackMethod = Literal["auto", "music", StereoMethod]
LocateMethod = Literal["auto", "music", "hdp", StereoMethod, "pca"]
OnlineSeparateMethod = Literal["auto", SamplerMethod]
SeparateMethod = Literal[OnlineSeparateMethod, "pca"]


def validate_method(method: str, method_type: object) -> None:
    """Raise `InputError` unless `method` is a value of `method_type`, a `Literal` such as `TrackMethod`."""
    supported_methods = get_args(method_type)
    if method not in supported_methods:
        raise InputError(f"The method {method!r} is not supported here; choose from {', '.join(supported_methods)}.")


def define_setting(default: float, description: str, minimum: float, maximum: float) -> Any:
    """Return a dataclass field for a subclass of `Settings`.

    Args:
        default: The default value.
        description: The setting's meaning, which is also the description of its ROS parameter.
        minimum: The smallest valid value.
        maximum: The largest valid value.
    """
    return field(default=default, metadata={"description": description, "range": (minimum, maximum)})


@dataclass(frozen=True)
class Settings:
    """The base class of each method's settings. A value outside its field's range raises `InputError`."""

    def __post_init__(self) -> None:
        for setting in fields(self):
            value = getattr(self, setting.name)
            minimum, maximum = setting.metadata["range"]
            if not minimum <= value <= maximum:
                raise InputError(f"{setting.name} is {value}; give a value from {minimum:g} to {maximum:g}.")


def resolve_settings[SettingsT: Settings](settings_type: type[SettingsT], settings: Settings | None) -> SettingsT:
    """Return `settings`, which must be an instance of `settings_type`, or that type's defaults if it is None."""
    if settings is None:
        return settings_type()
    if not isinstance(settings, settings_type):
        raise InputError(
            f"`settings` is a {type(settings).__name__}, but this method expects {settings_type.__name__}; "
            "pass that type, or None for the defaults."
        )
    return settings
