"""The node graphs of the launch files, and the code that starts them."""
