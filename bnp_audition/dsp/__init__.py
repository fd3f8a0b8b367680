"""Signal processing that is independent of array geometry: buffers, resampling, the STFT and Hermitian matrices."""
