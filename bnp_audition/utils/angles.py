"""Angles and unit vectors in the REP-103 convention: x forward, y left, z up, azimuth counterclockwise from x."""

from __future__ import annotations

import math

import numpy as np
from numpy.typing import ArrayLike

from bnp_audition.utils.array_types import Array


def wrap_angle_deg(angle_deg: ArrayLike) -> Array:
    """Return `angle_deg`, of any shape, wrapped to (−180°, 180°]."""
    return 180 - (180 - np.asarray(angle_deg, float)) % 360


def round_azimuth(azimuth_deg: float) -> float:
    """Return `azimuth_deg` rounded to 0.01°. A result of −180° becomes 180°, to stay in (−180°, 180°]."""
    rounded_deg = round(azimuth_deg, 2) + 0.0  # adding 0.0 converts −0.0 to 0.0
    return 180.0 if rounded_deg == -180 else rounded_deg


def make_unit_vectors(azimuth_deg: ArrayLike, elevation_deg: ArrayLike = 0.0) -> Array:
    """Return unit vectors of shape (..., 3) for `azimuth_deg` and `elevation_deg`, which broadcast to (...)."""
    azimuth, elevation = np.broadcast_arrays(np.radians(azimuth_deg), np.radians(elevation_deg))
    cos_elevation = np.cos(elevation)
    return np.stack([cos_elevation * np.cos(azimuth), cos_elevation * np.sin(azimuth), np.sin(elevation)], axis=-1)


def make_unit_vector(azimuth_deg: float, elevation_deg: float) -> Array:
    """Return the unit vector of shape (3,) for a scalar `azimuth_deg` and `elevation_deg`.

    For one direction, this is about ten times as fast as `make_unit_vectors`.
    """
    azimuth, elevation = math.radians(azimuth_deg), math.radians(elevation_deg)
    cos_elevation = math.cos(elevation)
    return np.array((cos_elevation * math.cos(azimuth), cos_elevation * math.sin(azimuth), math.sin(elevation)))


def compute_angles_deg(vectors: Array) -> tuple[Array, Array]:
    """Return the azimuth and the elevation in degrees, each of shape (...), of `vectors` of shape (..., 3)."""
    x, y, z = np.moveaxis(vectors, -1, 0)
    return wrap_angle_deg(np.degrees(np.arctan2(y, x))), np.degrees(np.arctan2(z, np.hypot(x, y)))


def compute_angle_between_deg(first: Array, second: Array) -> Array:
    """Return the angle in degrees between the unit vectors `first` and `second`, which broadcast to (..., 3)."""
    return np.degrees(np.arccos(np.clip((first * second).sum(axis=-1), -1, 1)))
