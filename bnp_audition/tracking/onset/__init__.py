"""The default tracker: Kalman filters with soft data association of onset bins."""
