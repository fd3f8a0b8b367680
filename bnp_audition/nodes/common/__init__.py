"""Base classes, parameters and QoS profiles that the nodes share."""
