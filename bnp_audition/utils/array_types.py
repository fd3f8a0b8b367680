"""Type aliases that fix the axis order of audio and spectra, and the type of a progress callback."""

from collections.abc import Callable
from typing import Any

from numpy.typing import NDArray

type Array = NDArray[Any]
type Audio = Array
"""Real samples of shape (samples, channels)."""
type Spectra = Array
"""Complex STFT coefficients of shape (frames, bins, channels)."""
type ProgressCallback = Callable[[float], object]
"""A function that receives the completed fraction of a task, from 0 to 1."""


def ignore_progress(fraction: float) -> None:
    """Discard `fraction`. This is the default `ProgressCallback`."""
