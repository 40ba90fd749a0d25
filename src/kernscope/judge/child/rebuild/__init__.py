"""Turning a recorded or captured call into a problem, by its operator's schema."""
