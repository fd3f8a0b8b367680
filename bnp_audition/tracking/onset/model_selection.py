"""Sequential selection of the propagation model: free field, a near source, or a body between the microphones.

Each evaluated update scores every model by the log-likelihood ratio of its best grid point. The tracker switches when
a model's cumulative lead over the current one exceeds a threshold (Page's CUSUM test).
"""

from __future__ import annotations

import math

import numpy as np

from bnp_audition.arrays.manifold_steering import Manifold
from bnp_audition.dsp.jit import helper
from bnp_audition.localization.cacg_likelihood import compute_grid_ratios
from bnp_audition.localization.onset_detection import Onsets
from bnp_audition.tracking.onset.data_association import EVIDENCE_SCALE, HYPOTHESIS_WEIGHT
from bnp_audition.tracking.onset.state import SharedState
from bnp_audition.utils.array_types import Array

# Only updates with this many strong onsets are evaluated; stationary noise has few.
_MIN_STRONG_ONSET_COUNT = 20
_STRONG_POWER_RATIO = 6.0
# A body does not appear or vanish, so after the first evaluations only every n-th such update is evaluated.
_INITIAL_EVALUATION_COUNT = 40
_EVALUATION_INTERVAL = 12
_MIN_EVIDENCE = 3.0  # the log-likelihood ratio that the best model needs for the update to count
_SWITCH_THRESHOLD = 6.0  # in log-likelihood
_MIN_LEAD = -20.0  # bounds the evidence that is needed to undo a selection
_MAX_ONSET_RATIO = 1e5  # keeps the product of the ratios finite


@helper
def select_model(
    manifold: Manifold, onsets: Onsets, direct_fractions: Array, shared: SharedState, leads: Array, ratios: Array
) -> bool:
    """Update `shared.model_index` from the onsets of one update, and return whether it has changed.

    Args:
        manifold: The array manifold.
        onsets: The onsets.
        direct_fractions: `(onsets,)` direct-path fractions.
        shared: The tracker's shared state.
        leads: `(models,)` cumulative log-likelihood of each model minus that of the current one, modified in place.
        ratios: `(onsets, grid points)` work space.
    """
    strong_count = 0
    for power_ratio in onsets.power_ratios:
        strong_count += power_ratio > _STRONG_POWER_RATIO
    if len(leads) == 1 or strong_count < _MIN_STRONG_ONSET_COUNT:
        return False
    shared.strong_update_count += 1
    if shared.strong_update_count > _INITIAL_EVALUATION_COUNT and shared.strong_update_count % _EVALUATION_INTERVAL:
        return False

    evidence, max_evidence = np.empty(len(leads)), 0.0
    for model_index in range(len(leads)):
        compute_grid_ratios(manifold, onsets, direct_fractions, ratios, model_index)
        evidence[model_index] = _compute_peak_evidence(ratios)
        max_evidence = max(max_evidence, evidence[model_index])
    if max_evidence < _MIN_EVIDENCE:
        return False
    best_index = current_index = shared.model_index
    for model_index in range(len(leads)):
        leads[model_index] = max(leads[model_index] + evidence[model_index] - evidence[current_index], _MIN_LEAD)
        if leads[model_index] > leads[best_index]:
            best_index = model_index
    best_lead = leads[best_index]
    if best_lead < _SWITCH_THRESHOLD:
        return False
    for model_index in range(len(leads)):
        leads[model_index] -= best_lead
    shared.model_index = best_index
    return True


@helper
def _compute_peak_evidence(ratios: Array) -> float:
    """Return the log-likelihood ratio of one source at the best grid point, from `(onsets, grid points)` `ratios`."""
    products = np.ones(ratios.shape[1])
    for n in range(len(ratios)):
        for d in range(len(products)):
            products[d] *= min(1 - HYPOTHESIS_WEIGHT + HYPOTHESIS_WEIGHT * ratios[n, d], _MAX_ONSET_RATIO)
    max_product = 1e-300
    for product in products:
        max_product = max(max_product, product)
    return EVIDENCE_SCALE * math.log(max_product)
