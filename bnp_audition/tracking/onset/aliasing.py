"""The spatial aliasing cue: a track is a grating lobe if nearly all of its onsets are at ambiguous frequencies.

Above some frequency, a sparse array has the same steering vector for distant directions. The fricatives of a source, or
of its reflection, then start a track in another direction, which gets no onsets from the lower frequencies.
"""

from __future__ import annotations

import math

import numpy as np

from bnp_audition.arrays.manifold_steering import Manifold
from bnp_audition.arrays.propagation import FREE_FIELD
from bnp_audition.dsp.jit import helper
from bnp_audition.dsp.whitening import IMAG, REAL
from bnp_audition.localization.onset_detection import Onsets
from bnp_audition.utils.array_types import Array

_REFERENCE_POINT_COUNT = 12  # of the grid, whose grating lobes are searched
_MIN_LOBE_SIMILARITY = 0.95  # the squared cosine between the steering vectors of a direction and its grating lobe
_MEMORY_ONSET_COUNT = 500.0
_MIN_UNALIASED_FRACTION = 0.1  # recorded speech has more than 0.3, even beside a simultaneous speaker
_RELEASE_FACTOR = 1.5  # on that fraction, for a track that is already marked
_PRIOR_UNALIASED_COUNT = 0.5  # so that the first few onsets cannot decide


def find_first_aliased_bin(manifold: Manifold) -> int:
    """Return the first bin by which every azimuth has had a grating lobe over 90° away, or else the bin count."""
    coordinates, azimuths = abs(manifold.grid_elevation_coordinates), manifold.grid_azimuths
    horizon_points = np.flatnonzero(coordinates == coordinates.min())
    references = horizon_points[np.linspace(0, len(horizon_points) - 1, _REFERENCE_POINT_COUNT).astype(int)]
    steering = manifold.grid_steering[FREE_FIELD, :, :, REAL] + 1j * manifold.grid_steering[FREE_FIELD, :, :, IMAG]
    similarities = abs(steering[:, :, references].conj().transpose(0, 2, 1) @ steering) ** 2
    is_distant = np.cos(azimuths[references, None] - azimuths) < 0
    max_similarities = (similarities * is_distant).max(axis=2)  # (bins, references)
    # Below the minimum, the similarity is that of the wide main lobe.
    is_above_minimum = np.arange(len(steering))[:, None] > max_similarities.argmin(axis=0)
    is_aliased = (max_similarities > _MIN_LOBE_SIMILARITY) & is_above_minimum
    return int(is_aliased.argmax(axis=0).max()) if is_aliased.any(axis=0).all() else len(steering)


@helper
def detect_grating_lobe(
    onsets: Onsets, responsibilities: Array, first_aliased_bin: int, counts: Array, is_marked: bool
) -> bool:
    """Add the onsets of one update to the counts of a track, and return whether too few of them are unambiguous.

    Args:
        onsets: The onsets of the update.
        responsibilities: `(onsets,)` probabilities that the onsets come from the track's direction.
        first_aliased_bin: The result of `find_first_aliased_bin`.
        counts: `(2,)` weighted counts of the onsets below that bin and from it on, modified in place.
        is_marked: Whether the track is already marked as a reflection.
    """
    unaliased_count = aliased_count = 0.0
    for n in range(len(responsibilities)):
        weight = responsibilities[n] ** 2  # noise gives every direction many small responsibilities
        if onsets.bins[n] < first_aliased_bin:
            unaliased_count += weight
        else:
            aliased_count += weight
    decay = math.exp(-(unaliased_count + aliased_count) / _MEMORY_ONSET_COUNT)
    counts[0] = decay * counts[0] + unaliased_count
    counts[1] = decay * counts[1] + aliased_count
    min_fraction = _MIN_UNALIASED_FRACTION * (_RELEASE_FACTOR if is_marked else 1.0)
    return bool(counts[0] + _PRIOR_UNALIASED_COUNT < min_fraction * counts[1])
