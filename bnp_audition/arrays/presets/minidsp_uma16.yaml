# Mounted horizontally. Geometry from Acoular's minidsp_uma-16.xml.
name: miniDSP UMA-16
microphones:
  - [0.021, -0.063, 0]
  - [0.063, -0.063, 0]
  - [0.021, -0.021, 0]
  - [0.063, -0.021, 0]
  - [0.021, 0.021, 0]
  - [0.063, 0.021, 0]
  - [0.021, 0.063, 0]
  - [0.063, 0.063, 0]
  - [-0.063, 0.063, 0]
  - [-0.021, 0.063, 0]
  - [-0.063, 0.021, 0]
  - [-0.021, 0.021, 0]
  - [-0.063, -0.021, 0]
  - [-0.021, -0.021, 0]
  - [-0.063, -0.063, 0]
  - [-0.021, -0.063, 0]
unverified: Positions and channel order; published layouts are mirror images of each other.
