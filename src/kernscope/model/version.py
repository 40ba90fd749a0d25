"""The versions of the package and of the JSON files that it writes."""

VERSION = "0.1.0"
SCHEMA_VERSION = 1
