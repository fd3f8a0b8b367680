"""The Gibbs updates of the global weights and the concentration parameters of the hierarchical Dirichlet process.

Otsuka cites these in section 3.3.2: β and α follow Teh et al. (2006), and γ follows Escobar and West (1995). A table
is the auxiliary variable of Teh's Chinese restaurant franchise: one draw from the top-level Dirichlet process.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from bnp_audition.dsp.jit import kernel
from bnp_audition.utils.array_types import Array


class GammaPrior(NamedTuple):
    """The parameters of a gamma distribution."""

    shape: float
    rate: float


# The priors of the concentrations α, γ and κ (section 3.3.1) and ζ (section 4.3.1).
ALPHA_PRIOR = GammaPrior(shape=0.01, rate=1.0)
GAMMA_PRIOR = GammaPrior(shape=0.05, rate=5.0)
KAPPA_PRIOR = GammaPrior(shape=1.0, rate=1.0)
ZETA_PRIOR = GammaPrior(shape=1.0, rate=1.0)
_MIN_GAMMA_VARIATE = 1e-100  # a gamma draw with a very small shape can underflow to zero


@kernel
def sample_table_counts(counts_by_frame: Array, prior_counts: Array, rng: np.random.Generator) -> Array:
    """Draw the number of tables of each component, summed over the frames.

    Args:
        counts_by_frame: `(frames, components)` counts n_tk.
        prior_counts: `(components,)` pseudo-counts αβ_k.
        rng: Random number generator.

    Returns:
        `(components,)` table counts.
    """
    table_counts = np.zeros(len(prior_counts), np.int64)
    for t in range(len(counts_by_frame)):
        for k in range(len(prior_counts)):
            for n in range(counts_by_frame[t, k]):
                table_counts[k] += rng.random() * (prior_counts[k] + n) <= prior_counts[k]
    return table_counts


def sample_global_weights(table_counts: Array, gamma: float, rng: np.random.Generator) -> Array:
    """Draw the global mixture weights β from their Dirichlet posterior.

    Args:
        table_counts: `(components,)` table count of each active component.
        gamma: Concentration γ.
        rng: Random number generator.

    Returns:
        `(components + 1,)` weights. The last is the total weight of all inactive components.
    """
    weights = np.maximum(rng.gamma(np.append(table_counts, gamma)), _MIN_GAMMA_VARIATE)
    return weights / weights.sum()


def sample_alpha(alpha: float, bins_per_frame: Array, table_count: int, rng: np.random.Generator) -> float:
    """Draw the concentration α of each frame's mixture weights, by the auxiliary variables of Teh et al. (2006).

    Args:
        alpha: Current value.
        bins_per_frame: `(frames,)` number of non-silent time-frequency bins in each frame.
        table_count: Total number of tables.
        rng: Random number generator.

    Returns:
        The new α.
    """
    counts = bins_per_frame[bins_per_frame > 0]
    shape = ALPHA_PRIOR.shape + table_count - np.count_nonzero(rng.random(len(counts)) * (counts + alpha) < counts)
    rate = ALPHA_PRIOR.rate - np.log(rng.beta(alpha + 1, counts)).sum()
    return max(rng.gamma(shape) / rate, _MIN_GAMMA_VARIATE)


def sample_dp_concentration(
    concentration: float, component_count: int, draw_count: int, prior: GammaPrior, rng: np.random.Generator
) -> float:
    """Draw the concentration of a Dirichlet process, such as γ or ζ (Escobar and West 1995).

    Args:
        concentration: Current value.
        component_count: Number of active components.
        draw_count: Number of draws from the process: tables for γ, and time-frequency bins for ζ.
        prior: Prior of the concentration.
        rng: Random number generator.

    Returns:
        The new concentration.
    """
    shape = prior.shape + component_count - 1
    rate = prior.rate - math.log(rng.beta(concentration + 1, draw_count))
    if rng.random() * (shape + draw_count * rate) < shape:  # the conditional is a mixture of two gamma distributions
        shape += 1
    return max(rng.gamma(shape) / rate, _MIN_GAMMA_VARIATE)


def sample_kappa(kappa: float, components_per_direction: Array, rng: np.random.Generator) -> float:
    """Draw the concentration κ of the direction prior by slice sampling from equation 3.9.

    The update of Escobar and West, which the thesis uses, is exact only for infinitely many directions.

    Args:
        kappa: Current value.
        components_per_direction: `(directions,)` counts c_d.
        rng: Random number generator.

    Returns:
        The new κ.
    """
    counts = components_per_direction[components_per_direction > 0].tolist()

    def compute_log_density(log_kappa: float) -> float:
        candidate = math.exp(log_kappa)
        prior_count = candidate / len(components_per_direction)
        log_prior = KAPPA_PRIOR.shape * log_kappa - KAPPA_PRIOR.rate * candidate
        direction_terms = sum(math.lgamma(prior_count + count) - math.lgamma(prior_count) for count in counts)
        return log_prior + math.lgamma(candidate) - math.lgamma(candidate + sum(counts)) + direction_terms

    return math.exp(_run_slice_step(compute_log_density, math.log(kappa), rng))


def _run_slice_step(compute_log_density: Callable[[float], float], current: float, rng: np.random.Generator) -> float:
    """Return the value after `current` in a slice sampler (Neal 2003) that steps out in intervals of width 1."""
    log_height = compute_log_density(current) - rng.exponential()
    low = current - rng.random()
    high = low + 1
    while compute_log_density(low) > log_height:
        low -= 1
    while compute_log_density(high) > log_height:
        high += 1
    while compute_log_density(candidate := rng.uniform(low, high)) < log_height:
        if candidate < current:
            low = candidate
        else:
            high = candidate
    return candidate
