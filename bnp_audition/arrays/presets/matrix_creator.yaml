# Geometry from ODAS's matrix_creator.cfg.
name: MATRIX Creator
microphones:
  - [0.020091, -0.048504, 0]
  - [-0.020091, -0.048504, 0]
  - [-0.048504, -0.020091, 0]
  - [-0.048504, 0.020091, 0]
  - [-0.020091, 0.048504, 0]
  - [0.020091, 0.048504, 0]
  - [0.048504, 0.020091, 0]
  - [0.048504, -0.020091, 0]
sample_rate: 48000
unverified: Positions and channel order.
