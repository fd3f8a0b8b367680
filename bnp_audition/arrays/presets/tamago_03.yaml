# Radius from HARK's documentation.
name: TAMAGO-03
microphones:
  - [0.0365, 0, 0]
  - [0.02581, 0.02581, 0]
  - [0, 0.0365, 0]
  - [-0.02581, 0.02581, 0]
  - [-0.0365, 0, 0]
  - [-0.02581, -0.02581, 0]
  - [0, -0.0365, 0]
  - [0.02581, -0.02581, 0]
sample_rate: 16000
unverified: The azimuth of microphone 0, the direction of the numbering, and the scattering by its egg-shaped housing.
