"""Bayesian tracking on MUSIC spectra. Equation numbers refer to chapter 7 of Otsuka's thesis."""
