"""Audio capture from sound devices."""
