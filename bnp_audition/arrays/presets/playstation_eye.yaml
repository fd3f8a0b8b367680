# The channels are not in the microphones' spatial order. Geometry from ODAS's pseye.cfg.
name: PlayStation Eye
microphones:
  - [0, -0.03, 0]
  - [0, 0.01, 0]
  - [0, -0.01, 0]
  - [0, 0.03, 0]
unverified: Positions, channel order and sample rate.
