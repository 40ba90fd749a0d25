"""Supervised child processes, files and the build cache."""
