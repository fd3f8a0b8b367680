# Requires the raw firmware. Geometry from ODAS's minidsp.cfg.
name: miniDSP UMA-8
microphones:
  - [0, 0, 0]
  - [0, 0.043, 0]
  - [0.037, 0.021, 0]
  - [0.037, -0.021, 0]
  - [0, -0.043, 0]
  - [-0.037, -0.021, 0]
  - [-0.037, 0.021, 0]
channels: [0, 1, 2, 3, 4, 5, 6]
device_channels: 8
sample_rate: 48000
unverified: Positions and channel order.
