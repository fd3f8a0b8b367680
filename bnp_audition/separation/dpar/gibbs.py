"""Joint separation, localization and dereverberation by partially collapsed Gibbs sampling (Otsuka, chapter 4).

This module draws the reverberation model. It alternates with the HDP sampler of chapter 3, which receives the
dereverberated residual as its observations.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from bnp_audition.dereverberation.autoregression import compute_correlations, fit_fixed_order, stack_lags
from bnp_audition.dereverberation.wpe import SILENCE_POWER, compute_power
from bnp_audition.separation.dpar.ar_filters import (
    SubbandRegression,
    sample_complex_normal,
    sample_filter,
    sample_filter_labels,
)
from bnp_audition.separation.hdp.concentrations import ZETA_PRIOR, sample_dp_concentration
from bnp_audition.separation.hdp.gibbs import HdpSampler
from bnp_audition.separation.hdp.state import SILENT_LABEL
from bnp_audition.utils.array_types import Array, Spectra

_MAX_FILTERS = 8  # number of preallocated AR filters for each frequency bin
_PREDICTION_DELAY_FRAMES = 2  # the shortest lag, δ + 1 in equation 4.5
_POWER_FLOOR = 1e-3  # fraction of the frequency bin's mean power that is added to b and to the initial 1/λ
_SOLVER_TOLERANCE = 0.05  # mean squared error of each drawn AR coefficient, in posterior variances
_MIN_PRECISION_EIGENVALUE = 1e-12
_UPDATE_INTERVAL_SWEEPS = 2  # the AR filters mix faster than the HDP labels, and cost more to draw


def sample_precisions(inverse_scales: Array, degrees_of_freedom: Array, rng: np.random.Generator) -> Array:
    """Draw complex Wishart matrices by the Bartlett decomposition (equation 4.18).

    Args:
        inverse_scales: `(count, M, M)` inverses of the scale matrices.
        degrees_of_freedom: `(count,)` values of at least M.
        rng: Random number generator.

    Returns:
        `(count, M, M)` spatial precision matrices.
    """
    diagonal = np.arange(inverse_scales.shape[1])
    bartlett_factors = np.tril(sample_complex_normal(rng, *inverse_scales.shape), -1)
    bartlett_factors[:, diagonal, diagonal] = np.sqrt(rng.gamma(degrees_of_freedom[:, None] - diagonal))
    roots = np.linalg.solve(np.linalg.cholesky(inverse_scales).conj().transpose(0, 2, 1), bartlett_factors)
    return roots @ roots.conj().transpose(0, 2, 1)


@dataclass
class SubbandState:
    """The reverberation model of one frequency bin. It includes only the frames in which that bin is not silent."""

    prior_rates: Array
    """`(frames,)` rate b of the gamma prior of λ (equation 4.9)."""
    precision_scales: Array
    """`(frames,)` factor λ by which each frame's spatial precision matrix is scaled."""
    filter_labels: Array
    """`(frames,)` index v of each frame's AR filter."""
    filters: Array
    """`(max_filters, taps, M)` AR coefficients A."""
    zeta: float = 1.0
    """Concentration ζ of the Dirichlet process over the filters."""

    def compute_residual(self, lagged: Array, current: Array) -> Array:
        """Return y = x − x̄A (equation 4.15) for `(frames, taps)` `lagged` and `(frames, M)` `current` observations."""
        residual = current - lagged @ self.filters[0]
        for label in np.unique(self.filter_labels[self.filter_labels > 0]):
            has_label = self.filter_labels == label
            residual[has_label] = current[has_label] - lagged[has_label] @ self.filters[label]
        return residual

    def sample_parameters(
        self,
        lagged: Array,
        current: Array,
        precision_indices: Array,
        prior_inverse_scales: Array,
        rng: np.random.Generator,
        *,
        use_mixture: bool,
        tolerance: float = _SOLVER_TOLERANCE,
    ) -> Array:
        """Draw H, v, A and λ in the order of algorithm 1.

        Args:
            lagged: `(frames, taps)` lagged observations x̄.
            current: `(frames, M)` observations x.
            precision_indices: `(frames,)` index of each frame's direction in `prior_inverse_scales`.
            prior_inverse_scales: `(directions, M, M)` inverse scale of each active direction's Wishart prior.
            rng: Random number generator.
            use_mixture: Whether to draw the filter labels v. If False, they stay as they are.
            tolerance: Stopping criterion of `sample_filter`.

        Returns:
            The new `(frames, M)` residual.
        """
        frame_count, microphone_count = current.shape
        gains = np.sqrt(self.precision_scales)[:, None]
        scaled_residual = self.compute_residual(lagged, current) * gains
        membership = precision_indices == np.arange(len(prior_inverse_scales))[:, None]
        scatter = (scaled_residual.conj().T * membership[:, None]) @ scaled_residual
        precisions = sample_precisions(prior_inverse_scales + scatter, microphone_count + membership.sum(axis=1), rng)
        eigenvalues, eigenvectors = np.linalg.eigh(precisions)
        eigenvalues = eigenvalues.clip(_MIN_PRECISION_EIGENVALUE)
        regression = SubbandRegression(
            lagged * gains, current * gains, precision_indices, eigenvalues, np.ascontiguousarray(eigenvectors)
        )

        if use_mixture:
            sample_filter_labels(regression, self.filter_labels, self.filters, self.zeta, rng)
        for label in np.unique(self.filter_labels):
            frame_indices = np.flatnonzero(self.filter_labels == label)
            self.filters[label] = sample_filter(regression, frame_indices, self.filters[label], tolerance, rng)

        residual = self.compute_residual(lagged, current)
        projections = (residual[:, None] @ eigenvectors[precision_indices])[:, 0]
        quadratic_forms = (abs(projections) ** 2 * eigenvalues[precision_indices]).sum(axis=1)
        posterior_rates = self.prior_rates + quadratic_forms  # equation 4.21
        self.precision_scales = rng.gamma(1 + microphone_count, size=frame_count) / posterior_rates
        return residual


class DparSampler:
    """Draws the reverberation model of every frequency bin, starting from the filters of equation 4.22.

    The thesis's `cascade` method uses only that initialization and never calls `run_sweep`.

    Args:
        spectra: `(frames, bins, M)` STFT.
        order: AR order in frames.
        use_mixture: True for a Dirichlet process mixture of filters (`dpar`), False for one filter (`single`).
        seed: Seed of the random number generator.

    Attributes:
        initial_residual: `(frames, bins, M)` spectra dereverberated with the initial filters.
    """

    def __init__(self, spectra: Spectra, order: int, *, use_mixture: bool, seed: int) -> None:
        self._spectra = spectra
        self._order = order
        self._use_mixture = use_mixture
        self._rng = np.random.default_rng([seed, 1])  # independent of the HDP sampler's stream for the same seed
        self._is_active = compute_power(np.ascontiguousarray(spectra)).T > SILENCE_POWER  # (bins, frames)
        self._reference_sum = np.zeros(spectra.shape[:2], np.complex64)
        self._retained_draw_count = 0
        self._subbands: dict[int, SubbandState] = {}
        self.initial_residual = np.zeros(spectra.shape, np.complex64)
        for f in np.flatnonzero(self._is_active.any(axis=1)).tolist():
            lagged, current = self._get_active_frames(f)
            power = compute_power(current)
            floored_power = power + _POWER_FLOOR * power.mean()
            filters = np.zeros((_MAX_FILTERS if use_mixture else 1, lagged.shape[1], current.shape[1]), complex)
            filters[0] = fit_fixed_order(compute_correlations(lagged, current, 1 / floored_power), np.ones(order))
            self._subbands[f] = SubbandState(
                prior_rates=floored_power,
                precision_scales=1 / floored_power,
                filter_labels=np.zeros(len(current), np.int64),
                filters=filters,
            )
            self.initial_residual[self._is_active[f], f] = self._subbands[f].compute_residual(lagged, current)

    @property
    def reference_residual(self) -> Array:
        """The `(frames, bins)` residual of the first microphone: the mean of the retained draws, or the initial one."""
        if self._retained_draw_count:
            return self._reference_sum / self._retained_draw_count
        return self.initial_residual[:, :, 0]

    def run_sweep(self, hdp_sampler: HdpSampler, sweep_index: int) -> None:
        """Draw the reverberation model given the state of `hdp_sampler`, and replace its observations by the residual.

        A negative `sweep_index` marks the burn-in, whose draws are not retained. Odd sweeps are skipped.
        """
        if sweep_index % _UPDATE_INTERVAL_SWEEPS:
            return
        observations = hdp_sampler.observations
        state = hdp_sampler.state
        loading_matrix = observations.diagonal_loading * np.eye(observations.scaled_spectra.shape[2])
        is_retained = sweep_index >= 0
        for f, subband in self._subbands.items():
            is_active = self._is_active[f]
            labels = state.labels[f, is_active]
            frame_directions = state.directions[np.where(labels == SILENT_LABEL, 0, labels)]
            active_directions, precision_indices = np.unique(frame_directions, return_inverse=True)
            steering_vectors = observations.steering_vectors[f, active_directions]
            prior_inverse_scales = steering_vectors.conj()[:, :, None] * steering_vectors[:, None] + loading_matrix
            lagged, current = self._get_active_frames(f)
            residual = subband.sample_parameters(
                lagged, current, precision_indices, prior_inverse_scales, self._rng, use_mixture=self._use_mixture
            )
            if self._use_mixture:
                filter_count = len(np.unique(subband.filter_labels))
                subband.zeta = sample_dp_concentration(subband.zeta, filter_count, len(current), ZETA_PRIOR, self._rng)
            observations.scaled_spectra[f, is_active] = residual * np.sqrt(subband.precision_scales)[:, None]
            if is_retained:
                self._reference_sum[is_active, f] += residual[:, 0]
        if is_retained:
            self._retained_draw_count += 1
        hdp_sampler.recompute_statistics()

    def _get_active_frames(self, f: int) -> tuple[Array, Array]:
        """Return the `(frames, taps)` x̄ and `(frames, M)` x of the non-silent frames of frequency bin `f`."""
        series = self._spectra[:, f].astype(complex)
        lagged = stack_lags(series, self._order, _PREDICTION_DELAY_FRAMES)
        return lagged[self._is_active[f]], series[self._is_active[f]]
