"""The Dirichlet process mixture of autoregressive (AR) filters, DPAR (Otsuka, chapter 4).

In shapes, `bins` counts frequency bins, M is the number of microphones, and `taps` is the AR order times M.
"""
