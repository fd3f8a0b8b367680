"""Source separation: stages that turn multichannel audio into one mono signal for each source."""
