"""Capturing the real arguments of an operator or a Triton kernel from a running program."""
