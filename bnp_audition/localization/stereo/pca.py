"""Frame classification and localization by principal component analysis of phase differences (Ding, 3.5 and 3.6)."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from bnp_audition.localization.stereo.common import NOISE_FLOOR_QUANTILE, compute_quantile
from bnp_audition.localization.stereo.geometry import StereoPair, compute_phase_differences, convert_sine_to_deg
from bnp_audition.utils.array_types import Array, Spectra

# The frame types: no source, one source or two sources are active.
SILENT_FRAME, SINGLE_SOURCE_FRAME, TWO_SOURCE_FRAME = 0, 1, 2

_MIN_RELATIVE_BIN_POWER = 0.05  # as a fraction of the frame's mean power (equation 3.28)
_MIN_POWER_SNR = 100.0  # a bin's power divided by the noise floor at its frequency
_MIN_HIGH_SNR_FRACTION = 0.002  # if fewer bins reach that SNR, the signal is stationary and the test is skipped
_MIN_BIN_COUNT = 8  # a frame with fewer selected bins gets the eigenvalue ratio 1

_NOISE_FRAME_PERCENTILE = 10  # frames with an energy up to this percentile serve as the noise sample
_MAX_SINGLE_SOURCE_RATIO = 0.3  # a frame with a higher eigenvalue ratio holds two sources

_RATIO_REGULARIZATION = 0.01  # added to the eigenvalue ratio, so that a frame's weight is bounded
_CLUSTER_WIDTH_DEG = 5.0  # frames within a window of this width are averaged into one direction
_MIN_SEPARATION_DEG = 10.0  # frames closer than this to a detected source cannot form another
_MIN_CLUSTER_FRAMES = 3
_MIN_RELATIVE_SUPPORT = 0.15  # of a cluster, as a fraction of the largest support so far


def compute_frame_features(spectra: Spectra, pair: StereoPair) -> Array:
    """Return the features of each frame of the STFT `spectra` (frames, bins, 2) of `pair`.

    The result has shape (frames, 3). Its columns are the energy E of equation 3.22, the eigenvalue ratio r of
    equation 3.35, and sin θ of equation 3.34. The slope that gives sin θ comes from uncentered data, and the ratio
    from centered data, because otherwise two sources would be classified as one.
    """
    band = pair.unaliased_band
    power = np.square(abs(spectra[:, 1 : band.stop, 0]), dtype=float)
    energy = power.mean(axis=1)
    band_power = power[:, band.start - 1 :]
    selected = band_power > _MIN_RELATIVE_BIN_POWER * energy[:, None]
    has_high_snr = band_power > _MIN_POWER_SNR * compute_quantile(band_power, NOISE_FLOOR_QUANTILE)
    if has_high_snr.mean() > _MIN_HIGH_SNR_FRACTION:  # otherwise the estimated noise floor is the signal itself
        selected &= has_high_snr
    bin_counts = selected.sum(axis=1)

    # Each bin is a point (x, y) of frequency and phase difference, scaled so that a source's line has slope sin θ.
    x = np.broadcast_to(pair.phase_slopes[band] / np.pi, selected.shape)
    y = compute_phase_differences(spectra[:, band]) / np.pi
    mean_x, mean_y, mean_xx, mean_yy, mean_xy = (
        (values * selected).sum(axis=1) / bin_counts.clip(1) for values in (x, y, x * x, y * y, x * y)
    )
    sines = np.tan(0.5 * np.arctan2(2 * mean_xy, mean_xx - mean_yy)).clip(-1, 1)

    variance_x = mean_xx - mean_x**2
    variance_y = mean_yy - mean_y**2
    covariance = mean_xy - mean_x * mean_y
    trace = variance_x + variance_y
    eigenvalue_gap = np.hypot(variance_x - variance_y, 2 * covariance)
    eigenvalue_ratios = (trace - eigenvalue_gap) / (trace + eigenvalue_gap + 1e-30)
    return np.column_stack([energy, np.where(bin_counts >= _MIN_BIN_COUNT, eigenvalue_ratios, 1), sines])


@dataclass(frozen=True, eq=False)
class ClassifiedFrames:
    """The classification of a recording's frames. Each attribute has shape (frames,).

    Attributes:
        frame_types: The frame type, which is `SILENT_FRAME`, `SINGLE_SOURCE_FRAME` or `TWO_SOURCE_FRAME`.
        eigenvalue_ratios: The smaller eigenvalue divided by the larger; near 0 for a single source.
        sines: The sin θ of the principal axis.
    """

    frame_types: Array
    eigenvalue_ratios: Array
    sines: Array

    @classmethod
    def from_features(cls, features: Array) -> ClassifiedFrames:
        """Classify frames by their `features`, of shape (frames, 3), from `compute_frame_features`.

        Equation 3.24 requires a noise sample. The tenth of the nonzero frames with the lowest energy serves as one.
        """
        energy, eigenvalue_ratios, sines = features.T
        nonzero_energy = energy[energy > 0] if energy.any() else energy
        noise_energy = nonzero_energy[nonzero_energy <= np.percentile(nonzero_energy, _NOISE_FRAME_PERCENTILE)]
        frame_types = np.where(eigenvalue_ratios < _MAX_SINGLE_SOURCE_RATIO, SINGLE_SOURCE_FRAME, TWO_SOURCE_FRAME)
        frame_types[energy <= noise_energy.mean() + 2 * noise_energy.std()] = SILENT_FRAME
        return cls(frame_types, eigenvalue_ratios, sines)

    def estimate_source_sines(self, source_count: int | None = None) -> list[float]:
        """Return the sin θ of each source, from the single-source frames (equations 3.38 to 3.40).

        There are at most `source_count` sources; if it is None, their number is estimated. The thesis takes the
        second-best run of frames as the second source, but that may be the same speaker. Here a source is the
        weighted mean of a cluster of frames, and must be separated from the sources that were detected before it.
        """
        is_single = self.frame_types == SINGLE_SOURCE_FRAME
        order = np.argsort(self.sines[is_single])
        sines = self.sines[is_single][order]
        weights = 1 / (self.eigenvalue_ratios[is_single][order] + _RATIO_REGULARIZATION) ** 2
        angles_deg = convert_sine_to_deg(sines)
        cluster_starts = np.searchsorted(angles_deg, angles_deg - _CLUSTER_WIDTH_DEG / 2)
        cluster_stops = np.searchsorted(angles_deg, angles_deg + _CLUSTER_WIDTH_DEG / 2)

        source_sines: list[float] = []
        max_support = 0.0
        while weights.any() and len(source_sines) != source_count:
            cumulative_weights = np.append(0, np.cumsum(weights))
            cluster_weights = cumulative_weights[cluster_stops] - cumulative_weights[cluster_starts]
            center = np.argmax(np.where(weights > 0, cluster_weights, 0))
            cluster = slice(cluster_starts[center], cluster_stops[center])
            support = np.sqrt(weights[cluster]).sum()
            max_support = max(max_support, support)
            is_weak = len(sines[cluster]) < _MIN_CLUSTER_FRAMES or support < _MIN_RELATIVE_SUPPORT * max_support
            if is_weak and not source_count:
                break
            source_sine = float(np.average(sines[cluster], weights=weights[cluster]))
            source_sines.append(source_sine)
            weights[abs(angles_deg - convert_sine_to_deg(source_sine)) < _MIN_SEPARATION_DEG] = 0
        return source_sines
