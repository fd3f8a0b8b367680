"""The table of the stereo estimators that compute a spatial spectrum, by method name."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from bnp_audition.localization.stereo.coherence_kde import compute_coherence_kde_spectrum
from bnp_audition.localization.stereo.duet import compute_duet_spectrum
from bnp_audition.localization.stereo.gcc_phat import compute_gcc_phat_spectrum
from bnp_audition.localization.stereo.geometry import FRAME_S, StereoPair
from bnp_audition.localization.stereo.hough import compute_hough_spectrum
from bnp_audition.localization.stereo.kde import compute_kde_spectrum
from bnp_audition.utils.array_types import Array, Spectra


class Estimator(NamedTuple):
    """A stereo estimator, with the STFT parameters and the peak threshold that suit it.

    Attributes:
        compute_spectrum: Maps an STFT of shape (frames, bins, 2) and its pair to a spatial spectrum on `SINE_GRID`.
        frame_s: STFT frame length in seconds.
        hop_s: STFT hop in seconds.
        min_prominence: The prominence that a source's peak must exceed, as a fraction of the spectrum's maximum.
    """

    compute_spectrum: Callable[[Spectra, StereoPair], Array]
    frame_s: float
    hop_s: float
    min_prominence: float


ESTIMATORS = {
    "kde": Estimator(compute_kde_spectrum, frame_s=FRAME_S, hop_s=FRAME_S / 2, min_prominence=0.05),
    "hough": Estimator(compute_hough_spectrum, frame_s=FRAME_S, hop_s=FRAME_S / 2, min_prominence=0.08),
    "gcc": Estimator(compute_gcc_phat_spectrum, frame_s=FRAME_S, hop_s=FRAME_S / 2, min_prominence=0.1),
    "duet": Estimator(compute_duet_spectrum, frame_s=FRAME_S, hop_s=FRAME_S / 2, min_prominence=0.1),
    "coherent": Estimator(compute_coherence_kde_spectrum, frame_s=0.064, hop_s=0.016, min_prominence=0.04),
}
