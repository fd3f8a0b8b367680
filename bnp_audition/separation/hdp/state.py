"""The observations and the state of the HDP sampler, as named tuples that Numba kernels accept.

The frequency axis precedes the time axis, because the sampler processes one frequency bin at a time.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
import scipy

from bnp_audition.dsp.hermitian import fill_outer_product
from bnp_audition.dsp.jit import kernel
from bnp_audition.dsp.stft import normalize_bins
from bnp_audition.utils.array_types import Array, Spectra

MAX_COMPONENTS = 64
"""The number of preallocated mixture components. The prior on γ keeps the number in use far below it."""
SILENT_LABEL = 255
"""The label of a time-frequency bin that is digitally silent and belongs to no component."""


class Observations(NamedTuple):
    """The data and the constants that the HDP sampler conditions on."""

    scaled_spectra: Array
    """`(bins, frames, M)` observations √λ·x."""
    steering_vectors: Array
    """`(bins, directions, M)` unit-norm steering vectors q."""
    diagonal_loading: float
    """ε in the Wishart prior's inverse scale matrix qqᴴ + εI."""
    log_gamma_ratios: Array
    """`(frames + 1,)` table of log Γ(ν + n + 1) − log Γ(ν + n − M + 1) at index n, with ν = M."""


class MixtureState(NamedTuple):
    """The latent variables and sufficient statistics, updated in place. A component is active if its size is not 0."""

    labels: Array
    """`(bins, frames)` component z of each time-frequency bin, or `SILENT_LABEL`."""
    directions: Array
    """`(MAX_COMPONENTS,)` direction index w of each component."""
    weights: Array
    """`(MAX_COMPONENTS + 1,)` global mixture weights β. The last is the total weight of all inactive components."""
    sizes: Array
    """`(MAX_COMPONENTS,)` number of time-frequency bins in each component."""
    counts_by_frame: Array
    """`(frames, MAX_COMPONENTS)` number n_tk of time-frequency bins of each component in each frame."""
    counts_by_frequency: Array
    """`(MAX_COMPONENTS, bins)` number n_fk of time-frequency bins of each component at each frequency."""
    scatter: Array
    """`(MAX_COMPONENTS, bins, M²)` scatter matrices Σλxxᴴ, packed as in `dsp.hermitian`."""


def make_observations(spectra: Spectra, steering_vectors: Array, diagonal_loading: float) -> Observations:
    """Prepare the sampler's input with λ = 1/‖x‖², as in equation 4.22; chapter 3 gives λ no value.

    Args:
        spectra: `(frames, bins, M)` STFT.
        steering_vectors: `(bins, directions, M)` unit-norm steering vectors.
        diagonal_loading: ε of the Wishart prior (equation 3.6).

    Returns:
        The observations in the layout and data types of the kernels.
    """
    frame_count, _, microphone_count = spectra.shape
    counts = np.arange(frame_count + 1)
    return Observations(
        scaled_spectra=np.ascontiguousarray(normalize_bins(spectra)[0].transpose(1, 0, 2), np.complex64),
        steering_vectors=np.ascontiguousarray(steering_vectors, np.complex128),
        diagonal_loading=float(diagonal_loading),
        log_gamma_ratios=scipy.special.gammaln(microphone_count + counts + 1) - scipy.special.gammaln(counts + 1),
    )


@kernel
def accumulate_statistics(observations: Observations, state: MixtureState) -> None:
    """Add every labeled time-frequency bin of `observations` to the counts and scatter matrices of `state`."""
    spectra = observations.scaled_spectra
    outer_product = np.empty(state.scatter.shape[2])
    for f in range(spectra.shape[0]):
        for t in range(spectra.shape[1]):
            k = state.labels[f, t]
            if k != SILENT_LABEL:
                fill_outer_product(spectra[f, t], outer_product)
                state.sizes[k] += 1
                state.counts_by_frame[t, k] += 1
                state.counts_by_frequency[k, f] += 1
                for entry in range(len(outer_product)):
                    state.scatter[k, f, entry] += outer_product[entry]
