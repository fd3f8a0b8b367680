"""Anechoic source signals of unit power: speech, music and machine noise."""

from __future__ import annotations

import math
from pathlib import Path

import numpy as np
import scipy
import soundfile
import soxr

from bnp_audition.utils.array_types import Array

SPEAKERS = ("ljspeech", "john", "cori")
_SPEECH_DIRECTORY = Path(__file__).parent / "speech"

_PENTATONIC_SEMITONES = (0, 2, 4, 7, 9, 12, 14, 16)
_BEAT_S = 0.25
_NOTE_BEATS = 8  # the length of each note
_NOTE_RAMP_S = 0.005  # the attack and release time
# Each note is (root frequency in Hz, amplitude decay rate in 1/s).
_MELODY_NOTES = ((440.0, 4.0),)
_CHORD_NOTES = ((110.0, 0.7), (220.0, 0.7))
_CYMBAL_DECAY_RATE = 40  # in 1/s
_MAX_HARMONIC_HZ = 7000
_MAX_HARMONIC_COUNT = 24

_MOTOR_FUNDAMENTAL_HZ = 310
_MOTOR_CORNER_HZ = 150  # the broadband noise is pink above this frequency and flat below it

_GATE_RAMP_S = 0.01


def normalize_power(signal: Array) -> Array:
    """Return `signal`, of any shape, scaled to a mean square of 1."""
    return signal / np.sqrt(np.mean(signal**2))


def load_speech(speaker_index: int, duration_s: float, rate: int, *, start_s: float = 0.0) -> Array:
    """Return synthetic read speech, of shape (samples,). Each clip repeats after about 15 s.

    Args:
        speaker_index: An index into `SPEAKERS`, modulo its length.
        duration_s: The duration, in seconds.
        rate: The sample rate, in Hz.
        start_s: The offset into the clip, in seconds.
    """
    clip, clip_rate = soundfile.read(_SPEECH_DIRECTORY / f"{SPEAKERS[speaker_index % len(SPEAKERS)]}.ogg")
    clip = np.roll(soxr.resample(clip, clip_rate, rate), -round(start_s * rate))
    return normalize_power(np.resize(clip, round(duration_s * rate)))


def synthesize_music(duration_s: float, rate: int, rng: np.random.Generator) -> Array:
    """Return a random pentatonic melody on a plucked string, with sustained chords and a cymbal, of shape (samples,).

    Args:
        duration_s: The duration, in seconds.
        rate: The sample rate, in Hz.
        rng: The random number generator.
    """
    beat_length = round(_BEAT_S * rate)
    beat_count = math.ceil(duration_s / _BEAT_S)
    times_s = np.arange(_NOTE_BEATS * beat_length) / rate
    ramp = np.minimum(np.minimum(times_s, times_s[::-1]) / _NOTE_RAMP_S, 1)
    signal = np.zeros((beat_count + _NOTE_BEATS) * beat_length)
    for beat_index in range(beat_count):
        cymbal = 0.1 * np.diff(rng.standard_normal(len(times_s) + 1)) * np.exp(-_CYMBAL_DECAY_RATE * times_s)
        beat_signal = cymbal if beat_index % 2 == 1 else np.zeros(len(times_s))
        notes = _MELODY_NOTES + _CHORD_NOTES if beat_index % 4 == 0 else _MELODY_NOTES
        for root_hz, decay_rate in notes:
            pitch_hz = root_hz * 2 ** (rng.choice(_PENTATONIC_SEMITONES) / 12)
            harmonic_count = min(int(min(rate / 2, _MAX_HARMONIC_HZ) / pitch_hz), _MAX_HARMONIC_COUNT)
            harmonics = np.arange(1, harmonic_count + 1)[:, None]
            tone = (np.sin(2 * np.pi * pitch_hz * harmonics * times_s) / harmonics).sum(axis=0)
            beat_signal += tone * np.exp(-decay_rate * times_s) * ramp
        signal[beat_index * beat_length :][: len(times_s)] += beat_signal
    return normalize_power(signal[: round(duration_s * rate)])


def synthesize_machine_noise(duration_s: float, rate: int, rng: np.random.Generator) -> Array:
    """Return the stationary broadband and tonal noise of a motor or a fan, of shape (samples,).

    Args:
        duration_s: The duration, in seconds.
        rate: The sample rate, in Hz.
        rng: The random number generator.
    """
    sample_count = round(duration_s * rate)
    times_s = np.arange(sample_count) / rate
    spectral_tilt = 1 / np.sqrt(np.maximum(scipy.fft.rfftfreq(sample_count, 1 / rate), _MOTOR_CORNER_HZ))
    spectrum = scipy.fft.rfft(rng.standard_normal(sample_count)) * spectral_tilt
    broadband = normalize_power(scipy.fft.irfft(spectrum, sample_count))
    tonal = sum(np.sin(2 * np.pi * _MOTOR_FUNDAMENTAL_HZ * harmonic * times_s) / harmonic for harmonic in (1, 2, 3, 5))
    return normalize_power(broadband + 0.3 * tonal)


def gate_signal(signal: Array, rate: int, *intervals_s: tuple[float, float]) -> Array:
    """Return a copy of a signal that is zero outside the given intervals, with a 10 ms ramp at each boundary.

    Args:
        signal: The signal, of shape (samples,).
        rate: The sample rate, in Hz.
        *intervals_s: Disjoint (start, end) times, in seconds.
    """
    times_s = np.arange(len(signal)) / rate
    gains = (np.clip(np.minimum(times_s - start, end - times_s) / _GATE_RAMP_S, 0, 1) for start, end in intervals_s)
    return signal * sum(gains)
