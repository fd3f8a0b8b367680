"""Suppression of the robot's own loudspeaker signal."""
