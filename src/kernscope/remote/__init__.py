"""The same jobs in other processes: side by side, in a container, or on Ray."""
