"""Microphone arrays: geometry, file formats and presets, steering vectors, calibration and channel fault detection."""
