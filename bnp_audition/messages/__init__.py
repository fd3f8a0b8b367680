"""Conversion between ROS messages and the package's data types, without importing ROS."""
