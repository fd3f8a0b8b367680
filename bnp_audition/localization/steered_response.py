"""The steered response power of whitened, normalized time-frequency bins, and the direction that maximizes it."""

from __future__ import annotations

import numpy as np

from bnp_audition.arrays.geometry import MicrophoneArray
from bnp_audition.arrays.steering import compute_diffuse_whitening, compute_steering_vectors
from bnp_audition.datatypes import Direction
from bnp_audition.dsp.stft import normalize_bins
from bnp_audition.utils.angles import make_unit_vectors
from bnp_audition.utils.array_types import Array, Spectra

# Below this band the steering vectors of all directions are nearly equal, and above it noise dominates.
_LOCALIZATION_BAND_HZ = (400.0, 6000.0)
_VOTE_EXPONENT = 4  # a bin's vote is its similarity to this power, so that close matches dominate

_SIGNIFICANCE_WINDOW_FRAMES = 16  # length of the moving average in the significance test
_BINS_PER_INDEPENDENT_SAMPLE = 4  # adjacent frames and frequencies overlap, so their bins are correlated
_DIFFUSE_MODEL_TOLERANCE = 0.03  # direct-path fraction that real noise reaches, since it is never exactly diffuse
_SIGNIFICANCE_STD_COUNT = 5  # standard deviations by which a source must exceed that

_MAX_ELEVATION_DEG = 60  # the coarse search covers elevations up to this, above and below the horizon
_ELEVATION_STEP_DEG = 15.0
_REFINEMENT_ITERATIONS = 6  # each halves the step of the pattern search
# The (azimuth, elevation) offsets of the pattern search, in steps. The center is first, so that it wins a tie.
_SEARCH_PATTERN = np.array([(azimuth, elevation) for azimuth in (0, -1, 1) for elevation in (0, -1, 1)])


class SteeredResponse:
    """Compares time-frequency bins with steering vectors, both whitened so that a diffuse field favors no direction.

    The similarity of a bin and a direction is the squared cosine of the angle between their whitened vectors. It is
    1 for a plane wave from that direction, and 1/M on average for diffuse noise at M microphones.

    Args:
        array: The microphone array.
        frequencies: The frequency of each bin in hertz, of shape (bins,).
        spectra: The STFT, of shape (frames, bins, microphones).
    """

    def __init__(self, array: MicrophoneArray, frequencies: Array, spectra: Spectra) -> None:
        self._array = array
        self._frequencies = frequencies
        self._band = slice(*np.searchsorted(frequencies, _LOCALIZATION_BAND_HZ))
        self._whitening = compute_diffuse_whitening(array, frequencies).astype(np.complex64)
        # Unit vectors of shape (bins, frames, microphones).
        self._observations = normalize_bins(spectra.transpose(1, 0, 2) @ self._whitening)[0]

    def find_best_matches(self, directions: Array, band: slice = slice(None)) -> tuple[Array, Array]:
        """Return the index of the most similar direction for each time-frequency bin, and that similarity.

        `directions` holds unit vectors of shape (directions, 3), and `band` selects the frequency bins. Both results
        have shape (bins, frames).
        """
        indices, similarities = [], []
        whitened_steering = self._compute_whitened_steering(directions, band)
        for observations, steering in zip(self._observations[band], whitened_steering, strict=True):
            cosines = abs(observations @ steering.conj().T)
            best_indices = cosines.argmax(axis=1)
            indices.append(best_indices)
            similarities.append(cosines[np.arange(len(observations)), best_indices] ** 2)
        return np.array(indices), np.array(similarities)

    def compute_votes(self, directions: Array) -> Array:
        """Return a histogram of the bins' most similar directions, weighted by a power of the similarity.

        `directions` holds unit vectors of shape (directions, 3). The result has shape (directions,).
        """
        indices, similarities = self.find_best_matches(directions, self._band)
        return np.bincount(indices.ravel(), similarities.ravel() ** _VOTE_EXPONENT, len(directions))

    def is_significant(self, direction: Direction) -> bool:
        """Return whether the response toward `direction` significantly exceeds that of noise in some short window.

        The test uses all bins of the band. A mask would bias it, because a mask selects the bins that are similar to
        the direction, and noise has such bins too.
        """
        observations = self._observations[self._band]
        bin_count, frame_count, microphone_count = observations.shape
        steering = self._compute_whitened_steering(direction.vector[None], self._band)
        similarities = abs(observations @ steering.conj().transpose(0, 2, 1))[..., 0] ** 2
        frame_fractions = self._convert_to_direct_path_fraction(similarities).mean(axis=0)
        window_frames = min(_SIGNIFICANCE_WINDOW_FRAMES, frame_count)
        moving_average = np.convolve(frame_fractions, np.full(window_frames, 1 / window_frames), "valid")
        noise_std = 1 / np.sqrt((microphone_count**2 - 1) * window_frames * bin_count / _BINS_PER_INDEPENDENT_SAMPLE)
        return bool(moving_average.max() > _DIFFUSE_MODEL_TOLERANCE + _SIGNIFICANCE_STD_COUNT * noise_std)

    def compute_scatter_matrices(self, mask: Array) -> Array:
        """Return the scatter matrices Σₜ mask · xxᴴ of the whitened, normalized bins x.

        `mask` has shape (frames, bins). The result has shape (bins of the localization band, microphones, microphones).
        """
        observations = self._observations[self._band]
        return (observations * mask[:, self._band].T[..., None]).transpose(0, 2, 1) @ observations.conj()

    def compute_direct_path_fraction(self, scatter_matrices: Array, directions: Array) -> Array:
        """Return the direct-path fraction of the bins in `scatter_matrices` for each direction.

        It is their mean similarity, rescaled to 0 for diffuse noise and 1 for a plane wave. `directions` holds unit
        vectors of shape (directions, 3). The result has shape (directions,).
        """
        steering = self._compute_whitened_steering(directions, self._band)
        response_power = ((steering.conj() @ scatter_matrices) * steering).real.sum(axis=(0, 2))
        return self._convert_to_direct_path_fraction(response_power / max(self.count_bins(scatter_matrices), 1e-9))

    @staticmethod
    def count_bins(scatter_matrices: Array) -> float:
        """Return the mask-weighted number of time-frequency bins in `scatter_matrices`, which is their total trace."""
        return float(np.einsum("fmm->", scatter_matrices).real)

    def refine_direction(self, scatter_matrices: Array, azimuth_deg: float, search_radius_deg: float) -> Direction:
        """Maximize the steered response near an azimuth by pattern search.

        Args:
            scatter_matrices: The scatter matrices of one source, of shape (bins, microphones, microphones).
            azimuth_deg: The initial azimuth in degrees.
            search_radius_deg: Maximum change of the azimuth in degrees.

        Returns:
            The refined direction. Its elevation is 0 for a linear array, which cannot resolve elevation.
        """
        if len(self._array.principal_axes) > 1:
            elevations_deg = np.arange(-_MAX_ELEVATION_DEG, _MAX_ELEVATION_DEG + 1, _ELEVATION_STEP_DEG)
            elevations_deg = elevations_deg[np.argsort(abs(elevations_deg), kind="stable")]  # the horizon wins a tie
            steps_deg = np.array([search_radius_deg / 2, _ELEVATION_STEP_DEG / 2])
        else:
            elevations_deg = np.zeros(1)
            steps_deg = np.array([search_radius_deg / 2, 0])
        candidates_deg = np.column_stack([np.full_like(elevations_deg, azimuth_deg), elevations_deg])
        angles_deg = self._select_best_angles(scatter_matrices, candidates_deg)
        for _ in range(_REFINEMENT_ITERATIONS):
            angles_deg = self._select_best_angles(scatter_matrices, angles_deg + steps_deg * _SEARCH_PATTERN)
            steps_deg /= 2
        return Direction.from_vector(self._array.mirror_to_front(make_unit_vectors(*angles_deg)))

    def _select_best_angles(self, scatter_matrices: Array, candidates_deg: Array) -> Array:
        """Return the (azimuth, elevation) row of `candidates_deg` with the highest response."""
        return candidates_deg[
            np.argmax(self.compute_direct_path_fraction(scatter_matrices, make_unit_vectors(*candidates_deg.T)))
        ]

    def _convert_to_direct_path_fraction(self, similarities: Array) -> Array:
        microphone_count = len(self._array)
        return (microphone_count * similarities - 1) / (microphone_count - 1)

    def _compute_whitened_steering(self, directions: Array, band: slice) -> Array:
        steering = compute_steering_vectors(self._array, self._frequencies[band], directions).astype(np.complex64)
        return normalize_bins(steering @ self._whitening[band])[0]
