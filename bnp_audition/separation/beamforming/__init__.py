"""The default separator: a complex angular central Gaussian mixture model (cACGMM) and an MVDR beamformer.

`cacgmm` estimates each source's time-frequency mask and spatial covariance, and `mvdr` turns the covariances into
beamformers. `offline` and `online` run both, on known trajectories and on a tracker's updates respectively.

In all shapes, M is the microphone count. Complex vectors are stored as real and imaginary planes, (2, M, bins), and
Hermitian matrices are packed as in `dsp.hermitian`, (M², bins). Bins are the last axis so that inner loops vectorize.
"""
