"""Enumeration of capture devices, and lookup by name."""

from __future__ import annotations

from dataclasses import dataclass

from bnp_audition.errors import InputError
from bnp_audition.utils.optional_imports import import_optional

_STANDARD_RATES = (8000, 16_000, 22_050, 32_000, 44_100, 48_000, 96_000)


@dataclass(frozen=True)
class Device:
    """A PortAudio input device.

    Attributes:
        index: PortAudio's device index, valid until the next call of `list_devices`.
        name: The device name.
        max_channel_count: Maximum number of input channels.
        default_rate: Default sample rate in Hz.
    """

    index: int
    name: str
    max_channel_count: int
    default_rate: int

    def describe_formats(self) -> str:
        """Return a phrase that gives the channel count and the standard sample rates that the device supports."""
        sounddevice = import_optional("sounddevice")
        supported_rates = []
        for rate in _STANDARD_RATES:
            try:
                sounddevice.check_input_settings(self.index, self.max_channel_count, samplerate=rate)
            except sounddevice.PortAudioError:
                continue
            supported_rates.append(str(rate))
        rates_text = f"{', '.join(supported_rates)} Hz" if supported_rates else "no standard sample rate"
        return f"up to {self.max_channel_count} channels at {rates_text}"


def list_devices() -> list[Device]:
    """Return the input devices that are connected now. No PortAudio stream may be open."""
    sounddevice = import_optional("sounddevice")
    # PortAudio enumerates devices only when it is initialized, and sounddevice has no public way to repeat that.
    sounddevice._terminate()
    sounddevice._initialize()
    return [
        Device(info["index"], info["name"], info["max_input_channels"], round(info["default_samplerate"]))
        for info in sounddevice.query_devices()
        if info["max_input_channels"]
    ]


def find_device(name: str) -> Device:
    """Return the device called `name`, or else the only one whose name contains `name`, ignoring case.

    There is no fallback to a default device: without exactly one match, this raises `InputError`.
    """
    devices = list_devices()
    matches = [device for device in devices if device.name == name]
    if not matches and name:
        matches = [device for device in devices if name.lower() in device.name.lower()]
    if len(matches) == 1:
        return matches[0]
    problem = f"{len(matches)} capture devices match" if matches else "No capture device matches"
    choices = ", ".join(repr(device.name) for device in matches or devices)
    remedy = f"choose from {choices}" if choices else "connect one, and check that no other program is using it"
    raise InputError(f"{problem} the name {name!r}; {remedy}.")
