"""Writers for audio files, tables, bags and output directories."""
