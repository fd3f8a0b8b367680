"""The HTML report, plots and markers."""
