"""Dereverberation by weighted prediction error (WPE), with Bayesian selection of the prediction order.

WPE is from Nakatani et al. (2010) and Yoshioka and Nakatani (2012). The order selection is from Otsuka, chapter 5.
"""
