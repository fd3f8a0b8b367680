"""The configuration and the stage factory that the API, the commands and the nodes all run."""
