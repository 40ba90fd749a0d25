"""The public functions as tools of the Model Context Protocol."""
