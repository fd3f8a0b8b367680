"""A reader for impulse responses in the Spatially Oriented Format for Acoustics (SOFA, AES69)."""

from __future__ import annotations

import logging
import math
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from bnp_audition.arrays.formats.impulse_responses import (
    MAX_DIRECTIONS,
    compute_direct_path_spectrum,
    fit_array_to_transfer_functions,
)
from bnp_audition.arrays.geometry import MAX_MICROPHONES, MIN_MICROPHONES, MicrophoneArray, validate_sample_rate
from bnp_audition.errors import InputError
from bnp_audition.utils.angles import make_unit_vectors
from bnp_audition.utils.array_types import Array
from bnp_audition.utils.limited_reads import read_limited_bytes
from bnp_audition.utils.optional_imports import import_optional

_MAX_FILE_MB = 256
_MAX_VALUE_COUNT = 2**25  # of one variable; compression lets a small file declare any size
_MAX_MEASUREMENT_COUNT = 2**16
_MIN_POSITION_CORRELATION = 0.7  # the stated receiver positions agree with the fitted ones from this value on
_MIRROR_Y = np.array([1, -1, 1])

_logger = logging.getLogger(__name__)


def read_sofa(path: Path) -> MicrophoneArray:
    """Return the array that is fitted to the impulse responses in the SOFA file `path`, in the listener's frame."""
    netcdf = import_optional("netCDF4")
    content = read_limited_bytes(path, "a SOFA file", max_megabytes=_MAX_FILE_MB)
    try:
        # The library gets the bytes and a fixed name, because it treats some file names as URLs.
        with netcdf.Dataset("responses.sofa", memory=content) as dataset:
            return _read_dataset(dataset, path)
    except InputError:
        raise
    except (IndexError, OSError, RuntimeError, TypeError, ValueError) as error:
        reason = getattr(error, "strerror", None) or error
        raise InputError(f"{path} is not a valid SOFA file ({reason}); export it again.") from error


def _read_dataset(dataset: Any, path: Path) -> MicrophoneArray:
    if (data_type := getattr(dataset, "DataType", "FIR")) != "FIR":
        raise InputError(f"`DataType` is {str(data_type)[:20]!r}; export impulse responses, with the data type FIR.")
    responses = _read_variable(dataset, "Data.IR")
    measurement_count, receiver_count, _ = responses.shape
    if not (0 < measurement_count <= _MAX_MEASUREMENT_COUNT and MIN_MICROPHONES <= receiver_count <= MAX_MICROPHONES):
        raise InputError(
            f"`Data.IR` has {measurement_count} measurements of {receiver_count} receivers; export 1 to "
            f"{_MAX_MEASUREMENT_COUNT} measurements of {MIN_MICROPHONES} to {MAX_MICROPHONES} receivers."
        )
    (rate,) = np.unique(_read_variable(dataset, "Data.SamplingRate"))
    validate_sample_rate(rate)
    delays = np.broadcast_to(_read_variable(dataset, "Data.Delay", np.zeros(1)), responses.shape[:2])
    offsets = np.broadcast_to(_read_source_offsets(dataset), (measurement_count, 3))

    indices = _select_measurements(offsets)
    spectra = np.stack(
        [compute_direct_path_spectrum(responses[index].T, int(rate), f"Measurement {index}") for index in indices]
    )
    relative_delays = delays[indices] - delays[indices].mean(axis=1, keepdims=True)
    spectra *= np.exp(-1j * np.linspace(0, np.pi, spectra.shape[1])[:, None] * relative_delays[:, None])
    array = fit_array_to_transfer_functions(offsets[indices], spectra, int(rate), path.name)
    return _resolve_handedness(array, dataset, path)


def _read_variable(dataset: Any, name: str, default: Array | None = None) -> Array:
    """Return the values of the variable `name`, or `default` if it is missing and that is not None."""
    if name not in dataset.variables:
        if default is None:
            raise InputError(f"The file has no `{name}`, which SOFA requires; export it again.")
        return default
    variable = dataset.variables[name]
    chunk_shape = variable.chunking()
    value_count = max(math.prod(variable.shape), math.prod(chunk_shape) if isinstance(chunk_shape, list) else 0)
    if value_count > _MAX_VALUE_COUNT:
        raise InputError(
            f"`{name}` has {value_count} values, over the limit of {_MAX_VALUE_COUNT}; export fewer or shorter ones."
        )
    values = np.ma.filled(variable[...].astype(float, copy=False), np.nan)
    if not np.isfinite(values).all():
        raise InputError(f"`{name}` has values that are missing or not finite; export it again.")
    return values


def _read_coordinates(dataset: Any, name: str, default: Array | None = None, type_name: str | None = None) -> Array:
    """Return the variable `name` as Cartesian vectors of shape (count, 3).

    `default` replaces a missing variable. `type_name` is the variable that states the coordinate system, if not `name`.
    """
    values = _read_variable(dataset, name, default)
    if values.ndim == 3:  # the last axis of receiver positions is the measurement
        values = values[..., 0]
    attributes = dataset.variables.get(type_name or name)
    if values is default or str(getattr(attributes, "Type", "cartesian")).strip().lower() != "spherical":
        return values.reshape(-1, 3)
    azimuths, elevations, radii = values.reshape(-1, 3).T
    if str(getattr(attributes, "Units", "degree")).strip().lower().startswith("rad"):
        azimuths, elevations = np.degrees(azimuths), np.degrees(elevations)
    return radii[:, None] * make_unit_vectors(azimuths, elevations)


def _read_source_offsets(dataset: Any) -> Array:
    """Return the `(1 or measurements, 3)` source positions in the frame of the listener, who may move and rotate."""
    offsets = _read_coordinates(dataset, "SourcePosition") - _read_coordinates(dataset, "ListenerPosition", np.zeros(3))
    forward = _read_coordinates(dataset, "ListenerView", np.array([1.0, 0, 0]))
    left = np.cross(_read_coordinates(dataset, "ListenerUp", np.array([0, 0, 1.0]), "ListenerView"), forward)
    axes = np.stack(np.broadcast_arrays(forward, left, np.cross(forward, left)), axis=1)
    norms = np.linalg.norm(axes, axis=2, keepdims=True)
    if not (norms.all() and offsets.any(axis=1).all()):
        raise InputError("`ListenerView` is parallel to `ListenerUp`, or a source is at the listener; correct them.")
    return (axes / norms @ offsets[..., None])[..., 0]


def _select_measurements(offsets: Array) -> Array:
    """Return the indices of at most `MAX_DIRECTIONS` of the `(count, 3)` `offsets`: the farthest in each direction."""
    distances = np.linalg.norm(offsets, axis=1)
    indices = np.argsort(-distances, kind="stable")
    directions = (offsets / distances[:, None])[indices]
    cell_size = 0.005
    while (
        len(first_indices := np.unique(np.rint(directions / cell_size), return_index=True, axis=0)[1]) > MAX_DIRECTIONS
    ):
        cell_size *= 1.2
    return np.sort(indices[first_indices])


def _resolve_handedness(array: MicrophoneArray, dataset: Any, path: Path) -> MicrophoneArray:
    """Return `array`, mirrored if the file's azimuths run clockwise, and warn if the file contradicts itself.

    Published files have both errors: clockwise azimuths, and ears with exchanged positions. In a head-related
    convention receiver 0 is the left ear, which tells them apart.
    """
    stated = _read_coordinates(dataset, "ReceiverPosition", np.zeros((len(array), 3)))
    stated = stated - stated.mean(axis=0)
    if stated.shape != array.positions.shape or not stated.any():
        return array
    # Measurements in one plane say nothing about the positions along its normal.
    stated = stated @ array.principal_axes.T @ array.principal_axes
    min_product = _MIN_POSITION_CORRELATION * np.linalg.norm(stated) * np.linalg.norm(array.positions)
    if (stated * array.positions).sum() > min_product:
        return array
    is_head = len(array) == 2 and "HR" in str(getattr(dataset, "SOFAConventions", ""))
    is_mirrored = (stated * array.positions * _MIRROR_Y).sum() > min_product
    if not is_mirrored or (is_head and array.positions[0, 1] > 0):
        _logger.warning("%s: `ReceiverPosition` contradicts the delays and is ignored; verify the directions.", path)
        return array
    _logger.warning(
        "%s: the azimuths run clockwise according to `ReceiverPosition` and the delays, so they were negated.", path
    )
    measured = array.transfer_functions
    mirrored = measured and replace(measured, directions=measured.directions * _MIRROR_Y)
    return replace(array, positions=array.positions * _MIRROR_Y, transfer_functions=mirrored)
