"""Self-calibration: an array's positions and transfer functions, from one rotation in place before a speaker."""
