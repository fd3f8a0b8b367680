# Geometry from ODAS's matrix_voice.cfg.
name: MATRIX Voice
microphones:
  - [0, 0, 0]
  - [-0.038133, 0.003576, 0]
  - [-0.02098, 0.032043, 0]
  - [0.011971, 0.036381, 0]
  - [0.035908, 0.013323, 0]
  - [0.032805, -0.019767, 0]
  - [0.004999, -0.037972, 0]
  - [-0.026571, -0.027584, 0]
sample_rate: 48000
unverified: Positions and channel order.
