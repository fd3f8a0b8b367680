"""ODAS as a tracking baseline, if ODAS_DIR names a checkout with `build/bin/odaslive`. It uses only files."""

from __future__ import annotations

import json
import os
import subprocess
import tempfile
from pathlib import Path
from typing import Any

import libconf
import numpy as np

from benchmarks.speech_corpus import SAMPLE_RATE
from bnp_audition.arrays.geometry import MicrophoneArray
from bnp_audition.messages.audio_common import convert_to_int16
from bnp_audition.utils.array_types import Array, Audio

CHECKOUT_DIRECTORY = os.environ.get("ODAS_DIR")
_HOP_LENGTH = 128


def make_config(template: str, array: MicrophoneArray, directory: Path) -> str:
    """Return the text of an ODAS configuration that uses files instead of sockets and a sound card.

    Args:
        template: The text of a configuration that ships with ODAS.
        array: The array that replaces the template's.
        directory: The directory of the input, audio.raw, and of the output, tracks.json.
    """
    config = libconf.loads(template)
    _disable_interfaces(config)
    config.raw.update(fS=SAMPLE_RATE, hopSize=_HOP_LENGTH, nBits=16, nChannels=len(array))
    config.raw["interface"] = {"type": "file", "path": str(directory / "audio.raw")}
    config.sst.tracked.update(format="json", interface={"type": "file", "path": str(directory / "tracks.json")})
    config.mapping["map"] = tuple(range(1, len(array) + 1))
    config.general["mics"] = tuple(
        {**config.general.mics[0], "mu": tuple(position)} for position in array.positions.round(6).tolist()
    )
    return libconf.dumps(config)


def _disable_interfaces(group: Any) -> None:
    for name, value in group.items():
        if name == "interface":
            group[name] = {"type": "blackhole"}
        elif name == "format":
            group[name] = "undefined"
        elif isinstance(value, dict):
            _disable_interfaces(value)


def parse_tracks(text: str) -> Array:
    """Return time (s), id and azimuth (degrees), of shape (estimates, 3), from the concatenated JSON objects `text`."""
    estimates = []
    decoder = json.JSONDecoder()
    offset = 0
    while (offset := text.find("{", offset)) >= 0:
        frame, offset = decoder.raw_decode(text, offset)
        time_s = frame["timeStamp"] * _HOP_LENGTH / SAMPLE_RATE
        for source in frame["src"]:
            if source["id"]:  # 0 marks an unused slot
                estimates.append((time_s, source["id"], np.degrees(np.arctan2(source["y"], source["x"]))))
    return np.reshape(estimates, (-1, 3))


def track_sources(audio: Audio, array: MicrophoneArray) -> Array:
    """Run ODAS on `audio` of shape (samples, microphones) from `array`, and return the result of `parse_tracks`."""
    checkout = Path(str(CHECKOUT_DIRECTORY))
    template_name = "matrix_creator" if len(array) > 4 else "respeaker_usb_4_mic_array"
    template = (checkout / f"config/odaslive/{template_name}.cfg").read_text()
    with tempfile.TemporaryDirectory() as directory_name:
        directory = Path(directory_name)
        convert_to_int16(audio).tofile(directory / "audio.raw")
        (directory / "odas.cfg").write_text(make_config(template, array, directory))
        subprocess.run(
            [checkout / "build/bin/odaslive", "-s", "-c", directory / "odas.cfg"], check=True, capture_output=True
        )
        return parse_tracks((directory / "tracks.json").read_text())
