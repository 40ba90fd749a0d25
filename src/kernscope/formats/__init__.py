"""One module for each outside format, to or from records."""
