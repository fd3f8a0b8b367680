"""The value of the key `transfer_functions` in an array file: a mapping of three base64-encoded arrays."""

from __future__ import annotations

import base64
import math
from typing import Any

import numpy as np

from bnp_audition.arrays.transfer_functions import MeasuredTransferFunctions, normalize_corrections
from bnp_audition.errors import InputError
from bnp_audition.utils.array_types import Array

# `corrections` has the shape (directions, bins, microphones, 2), with the real and imaginary parts last.
_DTYPES = {"directions": "<f4", "frequencies": "<f4", "corrections": "<f2"}
_BYTES_PER_CORRECTION = 4
_MAX_CORRECTION_BYTES = 680_000  # with the directions and in base64, this keeps an array file under 1 MB
_MIN_BIN_COUNT = 32
_MAX_BIN_COUNT = 1024


def encode_transfer_functions(measured: MeasuredTransferFunctions) -> dict[str, str]:
    """Return the mapping for `measured`. Its frequencies are decimated if the file would exceed the size limit."""
    direction_count, bin_count, microphone_count = measured.corrections.shape
    max_bin_count = _MAX_CORRECTION_BYTES // (_BYTES_PER_CORRECTION * direction_count * microphone_count)
    if max_bin_count < min(bin_count, _MIN_BIN_COUNT):
        raise InputError(
            f"Transfer functions for {direction_count} directions and {microphone_count} microphones exceed the 1 MB "
            "of an array file; use their original file as the array."
        )
    step = math.ceil(bin_count / min(max_bin_count, _MAX_BIN_COUNT))
    corrections = normalize_corrections(measured.corrections[:, ::step])  # a subarray's are not normalized
    arrays = (
        measured.directions,
        measured.frequencies[::step],
        np.stack([corrections.real, corrections.imag], axis=-1),
    )
    return {
        key: base64.b64encode(values.astype(dtype).tobytes()).decode()
        for (key, dtype), values in zip(_DTYPES.items(), arrays, strict=True)
    }


def decode_transfer_functions(value: Any, microphone_count: int) -> MeasuredTransferFunctions:
    """Return the transfer functions of `microphone_count` microphones in the mapping `value`, or raise `InputError`."""
    if not isinstance(value, dict) or set(value) != set(_DTYPES):
        raise _make_error(f"does not have exactly the keys {', '.join(_DTYPES)}")
    directions, frequencies, corrections = (_decode_array(key, value[key]) for key in _DTYPES)
    if len(directions) % 3 or len(corrections) != 2 * (len(directions) // 3) * len(frequencies) * microphone_count:
        raise _make_error(f"is truncated, or is not for the {microphone_count} microphones that the file lists")
    directions = directions.reshape(-1, 3).astype(float)
    corrections = corrections.view(np.complex64).reshape(len(directions), len(frequencies), microphone_count)
    is_unit = np.allclose(np.linalg.norm(directions, axis=1), 1, atol=1e-3)
    is_normalized = np.allclose(np.square(abs(corrections)).mean(axis=2), 1, atol=0.01)
    if not (is_unit and is_normalized and len(frequencies) <= _MAX_BIN_COUNT and (np.diff(frequencies) > 0).all()):
        raise _make_error("has values that are out of range")
    return MeasuredTransferFunctions(directions, frequencies.astype(float), corrections)


def _decode_array(key: str, text: Any) -> Array:
    """Return the finite float32 values in `text`, which is the value of `key`. Whitespace is ignored."""
    try:
        values = np.frombuffer(base64.b64decode("".join(text.split()), validate=True), _DTYPES[key])
    except (AttributeError, ValueError) as error:
        raise _make_error(f"has `{key}` that are truncated or not base64") from error
    if not len(values) or not np.isfinite(values).all():
        raise _make_error(f"has `{key}` that are empty or not finite")
    return values.astype(np.float32)


def _make_error(problem: str) -> InputError:
    return InputError(f"`transfer_functions` {problem}; restore the file, or calibrate again.")
