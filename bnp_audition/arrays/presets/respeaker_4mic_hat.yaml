# Geometry from ODAS's respeaker_4_mic_array.cfg.
name: ReSpeaker 4-Mic Array for Raspberry Pi
microphones:
  - [-0.0405, 0, 0]
  - [0, 0.0405, 0]
  - [0.0405, 0, 0]
  - [0, -0.0405, 0]
sample_rate: 16000
unverified: Positions and channel order. Its driver may shift the channels cyclically, which rotates every azimuth by a multiple of 90°.
