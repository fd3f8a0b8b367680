"""Direction-of-arrival estimators for two microphones. Equation numbers refer to the thesis of Ding (2012)."""
