"""Sound source tracking: detection, filtering, data association and trajectories."""
