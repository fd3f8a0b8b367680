"""A reader for the array in an ODAS configuration file."""

from __future__ import annotations

from pathlib import Path

import numpy as np

from bnp_audition.arrays.geometry import MicrophoneArray
from bnp_audition.errors import InputError
from bnp_audition.utils.limited_reads import read_limited_bytes
from bnp_audition.utils.optional_imports import import_optional


def read_odas_config(path: Path) -> MicrophoneArray:
    """Return the array in the file `path`. Its coordinates are used unchanged, since ODAS has no axis convention."""
    libconf = import_optional("libconf")
    text = read_limited_bytes(path, "an ODAS file", max_megabytes=1).decode("utf-8-sig", "replace")
    if "@include" in text:
        raise InputError(f"{path} uses @include, which is not supported; replace it with the included file's content.")
    try:
        config = libconf.loads(text)
        positions = np.array([microphone.mu for microphone in config.general.mics], float)
        channels = [int(channel) - 1 for channel in config.mapping.map]  # ODAS counts from 1; 0 means unconnected
        channel_count = int(config.raw.nChannels)
        rate = int(config.raw.fS)
    except (libconf.ConfigParseError, RecursionError) as error:
        raise InputError(f"{path} is not valid libconfig ({error}); correct the syntax error.") from error
    except (AttributeError, TypeError, ValueError) as error:
        raise InputError(
            f"{path} has a missing or invalid general.mics, mapping.map, raw.nChannels or raw.fS; "
            "give a complete ODAS configuration."
        ) from error
    if len(channels) != len(positions):
        raise InputError(f"{path} maps {len(channels)} channels to {len(positions)} microphones; correct mapping.map.")
    connected_microphones = [index for index, channel in enumerate(channels) if channel >= 0]
    return MicrophoneArray(
        positions[connected_microphones],
        channels=tuple(channels[index] for index in connected_microphones),
        device_channels=channel_count,
        sample_rate=rate,
        name=path.name,
    )
