"""Finding devices and the vendors' tools."""
