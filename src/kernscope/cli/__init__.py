"""The command line: a thin shell round the public functions."""
