"""The robot's ego-motion, from odometry or a gyroscope."""
