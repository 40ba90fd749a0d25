"""The files of `trace` and `instrument`: records, settings, and what other tools open."""
