"""The Gibbs updates of the AR filter labels and the AR filters in one frequency bin (Otsuka, equations 4.19 and 4.20).

Vectors are rows, so the residual is y = x − x̄A and the exponent of its density is −λ·yGyᴴ. The spatial precision
matrix G is the complex conjugate of the thesis's H.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from bnp_audition.dsp.jit import helper, kernel
from bnp_audition.utils.array_types import Array

_MAX_CONJUGATE_GRADIENT_ITERATIONS = 200


class SubbandRegression(NamedTuple):
    """The regression problem of one frequency bin. It includes only the frames in which that bin is not silent."""

    lagged: Array
    """`(frames, taps)` scaled lagged observations √λ·x̄."""
    current: Array
    """`(frames, M)` scaled observations √λ·x."""
    precision_indices: Array
    """`(frames,)` index of each frame's precision matrix G. There is one matrix for each active direction."""
    eigenvalues: Array
    """`(precisions, M)` eigenvalues of each G."""
    eigenvectors: Array
    """`(precisions, M, M)` eigenvectors of each G, as columns."""


def sample_complex_normal(rng: np.random.Generator, *shape: int) -> Array:
    """Draw an array of the given `shape` from the circular complex normal distribution with unit variance."""
    return rng.standard_normal((*shape, 2)).view(complex)[..., 0] * math.sqrt(0.5)


@helper
def _sample_complex_normal_scalar(rng: np.random.Generator) -> complex:
    return complex(rng.standard_normal(), rng.standard_normal()) * math.sqrt(0.5)


@helper
def _compute_negative_log_likelihood(
    regression: SubbandRegression, t: int, residual: Array, added_variance: float
) -> float:
    """Return −log N(`residual` | 0, G⁻¹ + `added_variance`·I) for the G of frame `t`, up to a constant."""
    k = regression.precision_indices[t]
    total = 0.0
    for m in range(len(residual)):
        projection = 0j
        for j in range(len(residual)):
            projection += residual[j] * regression.eigenvectors[k, j, m]
        variance_ratio = 1 + added_variance * regression.eigenvalues[k, m]
        squared_distance = (projection.real**2 + projection.imag**2) * regression.eigenvalues[k, m] / variance_ratio
        total += squared_distance + (math.log(variance_ratio) if added_variance else 0)
    return total


@helper
def _fill_residual(regression: SubbandRegression, t: int, coefficients: Array, residual: Array) -> None:
    """Write x − x̄A of frame `t` to `residual`."""
    for m in range(len(residual)):
        residual[m] = regression.current[t, m]
    for tap in range(len(coefficients)):
        for m in range(len(residual)):
            residual[m] -= regression.lagged[t, tap] * coefficients[tap, m]


@helper
def _sample_new_filter(
    regression: SubbandRegression, t: int, lagged_power: float, coefficients: Array, rng: np.random.Generator
) -> None:
    """Fill `coefficients` with a posterior draw given only frame `t`, whose ‖x̄‖² is `lagged_power`.

    This is Matheron's rule: a draw from the prior is corrected by its perturbed residual.
    """
    k = regression.precision_indices[t]
    tap_count, microphone_count = coefficients.shape
    residual = np.empty(microphone_count, np.complex128)
    for tap in range(tap_count):
        for m in range(microphone_count):
            coefficients[tap, m] = _sample_complex_normal_scalar(rng)
    _fill_residual(regression, t, coefficients, residual)
    for m in range(microphone_count):
        correction = _sample_complex_normal_scalar(rng) / math.sqrt(regression.eigenvalues[k, m])
        for j in range(microphone_count):
            correction += residual[j] * regression.eigenvectors[k, j, m]
        correction *= 1 / (1 / regression.eigenvalues[k, m] + lagged_power)
        for tap in range(tap_count):
            for j in range(microphone_count):
                basis_element = (regression.lagged[t, tap] * regression.eigenvectors[k, j, m]).conjugate()
                coefficients[tap, j] += basis_element * correction


@kernel
def sample_filter_labels(
    regression: SubbandRegression, filter_labels: Array, filters: Array, zeta: float, rng: np.random.Generator
) -> None:
    """Draw the AR filter of each frame in turn (equation 4.19).

    A new filter is integrated out instead of drawn from its prior (Neal 2000, algorithm 2).

    Args:
        regression: Observations and precision matrices.
        filter_labels: `(frames,)` index v of each frame's filter; updated in place.
        filters: `(max_filters, taps, M)` coefficients A. A new filter overwrites one that no frame uses.
        zeta: Concentration ζ of the Dirichlet process.
        rng: Random number generator.
    """
    max_filters = len(filters)
    frame_counts = np.zeros(max_filters, np.int64)
    scores = np.empty(max_filters)
    residual = np.empty(filters.shape[2], np.complex128)
    for label in filter_labels:
        frame_counts[label] += 1
    for t in range(len(filter_labels)):
        frame_counts[filter_labels[t]] -= 1
        lagged_power = 0.0
        for tap in range(filters.shape[1]):
            lagged_power += regression.lagged[t, tap].real ** 2 + regression.lagged[t, tap].imag ** 2
        unused_label = -1
        best_label = 0
        for label in range(max_filters):
            scores[label] = -np.inf
            if frame_counts[label]:
                _fill_residual(regression, t, filters[label], residual)
                cost = _compute_negative_log_likelihood(regression, t, residual, 0.0)
                scores[label] = math.log(frame_counts[label]) - cost
            elif unused_label < 0:
                unused_label = label
                cost = _compute_negative_log_likelihood(regression, t, regression.current[t], lagged_power)
                scores[label] = math.log(zeta) - cost
            if scores[label] > -np.inf:
                scores[label] -= math.log(rng.standard_exponential())  # with Gumbel noise, the argmax is a draw
            if scores[label] > scores[best_label]:
                best_label = label
        if best_label == unused_label:
            _sample_new_filter(regression, t, lagged_power, filters[best_label], rng)
        filter_labels[t] = best_label
        frame_counts[best_label] += 1


def build_normal_equations(
    regression: SubbandRegression, frame_indices: Array, noise: Array
) -> tuple[Array, Array, Array]:
    """Build A + Σ_k C_k·A·G_k = Q, which is equation 4.20 with one term for each precision matrix G_k.

    Args:
        regression: Observations and precision matrices.
        frame_indices: `(count,)` frames that are assigned to the filter.
        noise: `(count, M)` perturbation of those frames, in units of their standard deviation.

    Returns:
        The `(terms, taps, taps)` correlations C, the `(terms, M, M)` precisions G and the `(taps, M)` matrix Q.
    """
    precision_indices = regression.precision_indices[frame_indices]
    tap_count = regression.lagged.shape[1]
    used_indices = np.flatnonzero(np.bincount(precision_indices))
    precision_roots = regression.eigenvectors[used_indices] * np.sqrt(regression.eigenvalues[used_indices])[:, None]
    correlations = np.empty((len(used_indices), tap_count, tap_count), complex)
    right_hand_side = np.zeros((tap_count, noise.shape[1]), complex)
    for k, root in enumerate(precision_roots):
        is_in_term = precision_indices == used_indices[k]
        lagged = regression.lagged[frame_indices[is_in_term]]
        lagged_adjoint = lagged.conj().T
        correlations[k] = lagged_adjoint @ lagged
        whitened = regression.current[frame_indices[is_in_term]] @ root + noise[is_in_term]
        right_hand_side += lagged_adjoint @ whitened @ root.conj().T
    return correlations, precision_roots @ precision_roots.conj().transpose(0, 2, 1), right_hand_side


def sample_filter(
    regression: SubbandRegression, frame_indices: Array, initial: Array, tolerance: float, rng: np.random.Generator
) -> Array:
    """Draw one AR filter from its posterior (equation 4.20).

    The posterior mean for perturbed observations and a perturbed prior is a posterior draw. Conjugate gradients
    compute it without the O((M²R)³) Cholesky factorization, where R is the AR order.

    Args:
        regression: Observations and precision matrices.
        frame_indices: `(count,)` frames that are assigned to the filter.
        initial: `(taps, M)` coefficients from which the solver starts.
        tolerance: Mean squared error per coefficient at which the solver stops, in posterior variances.
        rng: Random number generator.

    Returns:
        `(taps, M)` coefficients.
    """
    noise = sample_complex_normal(rng, len(frame_indices), initial.shape[1])
    correlations, precisions, right_hand_side = build_normal_equations(regression, frame_indices, noise)
    right_hand_side += sample_complex_normal(rng, *initial.shape)

    # The preconditioner approximates the sum of Kronecker products by one, which two small eigendecompositions invert.
    precision_traces = np.einsum("kmm->k", precisions).real
    correlation_traces = np.einsum("kii->k", correlations).real + 1e-30
    precision_weights = correlation_traces / (correlation_traces @ precision_traces)
    left_eigenvalues, left_eigenvectors = np.linalg.eigh(np.einsum("k,kij->ij", precision_traces, correlations))
    right_eigenvalues, right_eigenvectors = np.linalg.eigh(np.einsum("k,kij->ij", precision_weights, precisions))
    return _solve_conjugate_gradient(
        correlations,
        precisions,
        right_hand_side,
        initial.copy(),
        np.ascontiguousarray(left_eigenvectors),
        1 / (1 + np.outer(left_eigenvalues.clip(0), right_eigenvalues)),
        np.ascontiguousarray(right_eigenvectors),
        tolerance * initial.size,
    )


@helper
def _apply_normal_operator(correlations: Array, precisions: Array, coefficients: Array) -> Array:
    """Return A + Σ_k C_k·A·G_k for A = `coefficients`."""
    result = coefficients.copy()
    for k in range(len(correlations)):
        result += correlations[k] @ (coefficients @ precisions[k])
    return result


@kernel
def _solve_conjugate_gradient(
    correlations: Array,
    precisions: Array,
    right_hand_side: Array,
    solution: Array,
    left_eigenvectors: Array,
    inverse_eigenvalues: Array,
    right_eigenvectors: Array,
    max_squared_error: float,
) -> Array:
    """Solve the normal equations by preconditioned conjugate gradients, updating `solution` in place, and return it.

    The preconditioner is given by its eigendecomposition. Iteration stops when the estimated squared error, in
    posterior variances, is at most `max_squared_error`.
    """
    left_adjoint = np.conj(left_eigenvectors).T
    right_adjoint = np.conj(right_eigenvectors).T
    residual = right_hand_side - _apply_normal_operator(correlations, precisions, solution)
    search_direction = np.zeros_like(solution)
    previous_squared_error = 1.0
    for _ in range(_MAX_CONJUGATE_GRADIENT_ITERATIONS):
        in_eigenbasis = left_adjoint @ residual @ right_eigenvectors
        preconditioned = left_eigenvectors @ (in_eigenbasis * inverse_eigenvalues) @ right_adjoint
        squared_error = np.vdot(residual.ravel(), preconditioned.ravel()).real
        if not squared_error > max_squared_error:  # also stops on NaN
            break
        search_direction = preconditioned + squared_error / previous_squared_error * search_direction
        previous_squared_error = squared_error
        product = _apply_normal_operator(correlations, precisions, search_direction)
        step_size = squared_error / np.vdot(search_direction.ravel(), product.ravel()).real
        solution += step_size * search_direction
        residual -= step_size * product
    return solution
