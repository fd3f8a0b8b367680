"""The settings of the offline and the online beamformer."""

from __future__ import annotations

from dataclasses import dataclass

from bnp_audition.settings import Settings, define_setting

FRAME_S = 0.064
"""The length of an STFT frame."""
HOP_S = FRAME_S / 4
"""The time between STFT frames."""

_POST_FILTER_DESCRIPTION = "Exponent of the mask applied after the beamformer: 0 distorts least, 1 masks fully."


@dataclass(frozen=True)
class BeamSettings(Settings):
    """The settings of the offline beamformer."""

    post_filter: float = define_setting(0.0, _POST_FILTER_DESCRIPTION, 0.0, 1.0)
    high_hz: float = define_setting(
        8000.0, "Highest modeled frequency; higher bins use the mean mask of the top octave.", 2000.0, 8000.0
    )


@dataclass(frozen=True)
class FollowingSettings(BeamSettings):
    """The settings of the online beamformer."""

    # A causal beamformer leaves more interference, so light masking helps.
    post_filter: float = define_setting(0.15, _POST_FILTER_DESCRIPTION, 0.0, 1.0)
    memory_s: float = define_setting(
        8.0, "Time constant with which the spatial statistics of a stationary source decay.", 0.2, 600.0
    )
    hang_s: float = define_setting(
        0.3, "Hangover time: how long an utterance continues after its source becomes inactive.", 0.0, 10.0
    )
    relearn_s: float = define_setting(
        0.128, "Interval between updates of the beamformer weights; a longer one uses less CPU.", 0.016, 1.0
    )
