"""Back ends that record device work, one for each vendor."""
