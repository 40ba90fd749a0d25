"""Frozen records and errors."""
