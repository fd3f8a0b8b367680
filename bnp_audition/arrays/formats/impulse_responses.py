"""Arrays from measured responses: positions that are fitted to the delays, and corrections for the residual."""

from __future__ import annotations

import math
import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import soundfile

from bnp_audition.arrays.geometry import MAX_MICROPHONES, SPEED_OF_SOUND, MicrophoneArray, validate_sample_rate
from bnp_audition.arrays.steering import compute_steering_vectors
from bnp_audition.arrays.transfer_functions import MeasuredTransferFunctions, normalize_corrections
from bnp_audition.datatypes import Direction
from bnp_audition.errors import InputError
from bnp_audition.utils.array_types import Array

MAX_DIRECTIONS = 4096
_DIRECTION_PATTERN = re.compile(
    r"az(?:imuth)?_?(?P<azimuth>[+-]?\d+(?:\.\d+)?)(?:_el(?:evation)?_?(?P<elevation>[+-]?\d+(?:\.\d+)?))?",
    re.IGNORECASE,
)
_MAX_RESPONSE_S = 10  # only this much of each file is read
_PRE_ARRIVAL_S = 0.002  # the direct-path window starts this long before the first microphone's arrival
_POST_ARRIVAL_S = 0.006  # it ends this long after the last microphone's, which removes the room's reflections
_FFT_LENGTH_S = 0.032

_MIN_BIN_COUNT = 33  # of a measured transfer function
_MAX_CORRECTION_HZ = 8000  # the highest frequency of the stored corrections
_MAX_CORRECTION_BINS = 257  # a finer frequency grid is decimated

_DELAY_BAND_HZ = (200.0, 5000.0)  # the band of the GCC-PHAT delay estimates
_DELAY_OVERSAMPLING = 8  # the interpolation factor of the cross-correlation
_MAX_RESIDUAL_M = 0.05  # the largest median residual of the path differences
_MIN_RELATIVE_EXTENT = 0.12  # a principal axis below this fraction of the largest extent is estimation error


def read_impulse_responses(directory: Path) -> MicrophoneArray:
    """Return the array that is fitted to the impulse responses in `directory`.

    It has one WAV file per direction, named like `az30.wav` or `az-45_el20.wav`, with one channel per microphone.
    """
    paths = sorted(path for path in directory.iterdir() if path.suffix.lower() == ".wav" and path.name[0] != ".")
    if not 0 < len(paths) <= MAX_DIRECTIONS:
        raise InputError(
            f"The directory has {len(paths)} WAV files; give an array file, or 1 to {MAX_DIRECTIONS} impulse responses."
        )
    directions = []
    transfer_functions = []
    formats = set()
    for path in paths:
        match = _DIRECTION_PATTERN.search(path.stem)
        if not match:
            raise InputError(f"{path.name} has no direction in its name; name it like az30.wav or az-45_el20.wav.")
        directions.append(Direction(float(match["azimuth"]), float(match["elevation"] or 0)).vector)
        transfer_function, rate = _read_direct_path_spectrum(path)
        transfer_functions.append(transfer_function)
        channel_count = transfer_function.shape[1]
        formats.add((rate, channel_count))
        if len(formats) > 1:
            raise InputError(
                f"{path.name} has {channel_count} channels at {rate} Hz, unlike {paths[0].name}; "
                "save all files with the same sample rate and channel count."
            )
    return fit_array_to_transfer_functions(np.array(directions), np.stack(transfer_functions), rate, directory.name)


def fit_array_to_transfer_functions(
    directions: Array, transfer_functions: Array, rate: int, name: str
) -> MicrophoneArray:
    """Return an array with fitted positions, and with corrections that reproduce the measured transfer functions.

    Args:
        directions: Vectors of any nonzero length toward the sources, of shape (directions, 3).
        transfer_functions: Complex responses of shape (directions, bins, microphones), from 0 Hz to `rate` / 2.
        rate: The sample rate of the measurement, in Hz.
        name: The array's name.
    """
    validate_sample_rate(rate)
    norms = np.linalg.norm(directions, axis=1, keepdims=True)
    if not (np.isfinite(transfer_functions).all() and np.isfinite(norms).all() and norms.all()):
        raise InputError("A transfer function or a direction is not finite, or a direction is zero; measure it again.")
    bin_count = transfer_functions.shape[1]
    if bin_count < _MIN_BIN_COUNT:
        raise InputError(f"The transfer functions have {bin_count} bins; export at least {_MIN_BIN_COUNT}.")
    directions = directions / norms
    frequencies = np.linspace(0, rate / 2, bin_count)
    array = MicrophoneArray(_fit_positions(directions, transfer_functions, frequencies), sample_rate=rate, name=name)

    bins = np.flatnonzero(frequencies <= _MAX_CORRECTION_HZ)
    bins = bins[:: math.ceil(len(bins) / _MAX_CORRECTION_BINS)]
    free_field = compute_steering_vectors(array, frequencies[bins], directions).transpose(1, 0, 2)
    corrections = normalize_corrections(transfer_functions[:, bins] / free_field)
    measured = MeasuredTransferFunctions(directions, frequencies[bins], corrections)
    return replace(array, transfer_functions=measured)


def _read_direct_path_spectrum(path: Path) -> tuple[Array, int]:
    """Return the spectrum (bins, microphones) of the direct path in the file `path`, and the sample rate in Hz."""
    try:
        with soundfile.SoundFile(bytes(path)) as file:
            rate = file.samplerate
            validate_sample_rate(rate)
            if file.channels > MAX_MICROPHONES:
                raise InputError(f"{path.name} has {file.channels} channels; save at most {MAX_MICROPHONES}.")
            response = file.read(_MAX_RESPONSE_S * rate, always_2d=True)
    except soundfile.LibsndfileError as error:
        raise InputError(f"{path.name} cannot be read as audio; save it again as WAV.") from error
    return compute_direct_path_spectrum(response, rate, path.name), rate


def compute_direct_path_spectrum(response: Array, rate: int, name: str) -> Array:
    """Return the spectrum, of shape (bins, microphones), of the direct path in an impulse response.

    Args:
        response: The impulse response, of shape (samples, microphones).
        rate: The sample rate, in Hz.
        name: The response's name, for error messages.
    """
    if not np.isfinite(response).all() or not response.any(axis=0).all():
        raise InputError(f"{name} has a silent channel or samples that are not finite; measure it again.")
    arrivals = np.argmax(abs(response) >= 0.5 * abs(response).max(axis=0), axis=0)
    start = max(int(arrivals.min()) - round(_PRE_ARRIVAL_S * rate), 0)
    taper_length = round(_POST_ARRIVAL_S * rate / 2)
    taper = np.hanning(2 * taper_length)[taper_length:]
    window = np.concatenate([np.ones(arrivals.max() - start + taper_length), taper])
    direct_path = response[start : start + len(window)]
    fft_length = 2 * round(_FFT_LENGTH_S * rate / 2)
    return np.fft.rfft(direct_path * window[: len(direct_path), None], fft_length, axis=0)


def _fit_positions(directions: Array, transfer_functions: Array, frequencies: Array) -> Array:
    """Return the least-squares fit of positions in meters, of shape (microphones, 3), to the GCC-PHAT delays.

    The positions have no extent along an axis on which the `directions` do not vary.
    """
    centered_directions = directions - directions.mean(axis=0)
    if np.linalg.matrix_rank(centered_directions[:, :2], 0.1) < 2:
        raise InputError(
            "The measured directions do not span the horizontal plane; measure at least three widely spaced azimuths."
        )
    in_band = (frequencies >= _DELAY_BAND_HZ[0]) & (frequencies <= _DELAY_BAND_HZ[1])
    lag_count = _DELAY_OVERSAMPLING * 2 * len(frequencies)
    lags_s = np.fft.fftfreq(lag_count, frequencies[1])
    path_differences_m = np.empty((len(directions), transfer_functions.shape[2]))
    for index, response in enumerate(transfer_functions):
        cross_spectrum = np.exp(1j * np.angle(response * response[:, :1].conj())) * in_band[:, None]
        peak_indices = np.fft.irfft(cross_spectrum, lag_count, axis=0).argmax(axis=0)
        path_differences_m[index] = -lags_s[peak_indices] * SPEED_OF_SOUND
    path_differences_m -= path_differences_m.mean(axis=1, keepdims=True)

    coordinates = np.linalg.pinv(centered_directions, 0.05) @ path_differences_m  # (3, microphones)
    residual_m = np.median(
        abs(path_differences_m - path_differences_m.mean(axis=0) - centered_directions @ coordinates)
    )
    if residual_m > _MAX_RESIDUAL_M:
        raise InputError(
            f"The measured delays do not match the stated directions (median residual {residual_m:.2f} m, "
            f"limit {_MAX_RESIDUAL_M} m); check the file names, source.xml or `SourcePosition`."
        )
    return project_onto_significant_axes(coordinates.T)


def project_onto_significant_axes(positions: Array) -> Array:
    """Return the centered, estimated `positions` (microphones, 3) without the extents that are estimation errors.

    Those would make a linear array appear planar.
    """
    _, extents, axes = np.linalg.svd(positions, full_matrices=False)
    significant_axes = axes[extents > _MIN_RELATIVE_EXTENT * extents[0]]
    return (positions @ significant_axes.T @ significant_axes).round(4)
