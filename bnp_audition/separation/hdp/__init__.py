"""The hierarchical Dirichlet process (HDP) mixture and its collapsed Gibbs sampler (Otsuka, chapter 3).

Each time-frequency (TF) bin belongs to a mixture component, which the thesis calls a class, and each component has a
direction. In shapes, `bins` counts frequency bins and M is the number of microphones.
"""
