"""The power spectrum of each tracked source, by soft masking of the microphones' mean power spectrum."""

from __future__ import annotations

import numpy as np

from bnp_audition.arrays.manifold_steering import STEERING_VECTOR, Manifold
from bnp_audition.dsp.jit import helper
from bnp_audition.dsp.records import RecordArray
from bnp_audition.localization.cacg_likelihood import compute_frame_ratios
from bnp_audition.tracking.onset.state import Timing, Track, TrackSlots, is_active
from bnp_audition.utils.array_types import Array
from bnp_audition.voice_activity.speech_classifier import TrackActivity

_POWER_TIME_CONSTANT_S = 0.3


@helper
def compute_microphone_power(manifold: Manifold, spectra: Array, frame_index: int) -> Array:
    """Return the `(bins,)` power spectrum of one frame in the manifold's band, averaged over the used microphones.

    Args:
        manifold: The array manifold.
        spectra: `(microphones, frames, STFT bins)` complex spectra.
        frame_index: The index of the frame.
    """
    power = np.zeros(len(manifold.angular_frequencies), np.float32)
    for m in manifold.used_microphones:
        channel = spectra[m, frame_index, manifold.first_bin :]
        for f in range(len(power)):
            power[f] += channel[f].real * channel[f].real + channel[f].imag * channel[f].imag
    for f in range(len(power)):
        power[f] /= np.float32(len(manifold.used_microphones))
    return power


@helper
def estimate_source_spectra(
    manifold: Manifold,
    tracks: TrackSlots,
    timing: Timing,
    steering: Array,
    whitened_frame: Array,
    microphone_power: Array,
    activities: RecordArray[TrackActivity],
    power_spectra: Array,
) -> None:
    """Divide the power of one frame among the active tracks and diffuse sound, and update the tracks' `power`.

    Args:
        manifold: The array manifold.
        tracks: The track slots.
        timing: The update interval and the timeouts.
        steering: The output of `compute_steering` for each slot that is in the mixture.
        whitened_frame: `(2, microphones, bins)` whitened split-complex spectrum.
        microphone_power: `(bins,)` power spectrum of the same frame, before whitening.
        activities: `(rows,)` records, which give the slot for each row.
        power_spectra: `(rows, bins)` float32 output. It is zero for an inactive track.
    """
    bin_count = len(microphone_power)
    total_ratios = np.ones(bin_count, np.float32)  # diffuse sound has a likelihood ratio of 1
    for row in range(len(activities)):
        slot = activities[row].slot
        ratios = power_spectra[row]
        if _has_spectrum(tracks[slot], timing):
            compute_frame_ratios(manifold, whitened_frame, steering[slot, STEERING_VECTOR], ratios)
            for f in range(bin_count):
                total_ratios[f] += ratios[f]
        else:
            ratios[:] = 0
    for row in range(len(activities)):
        track = tracks[activities[row].slot]
        if _has_spectrum(track, timing):
            power = 0.0
            for f in range(bin_count):
                power_spectra[row, f] = power_spectra[row, f] / total_ratios[f] * microphone_power[f]
                power += power_spectra[row, f]
            time_constant_s = min(_POWER_TIME_CONSTANT_S, track.active_s + 1e-9)
            track.power += (power - track.power) * min(timing.update_interval_s / time_constant_s, 1.0)


@helper
def _has_spectrum(track: Track, timing: Timing) -> bool:
    return track.is_in_mixture and is_active(track, timing)
