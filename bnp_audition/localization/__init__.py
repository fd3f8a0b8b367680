"""Sound source localization: spatial spectra, peak picking and refinement of directions below the grid spacing."""
