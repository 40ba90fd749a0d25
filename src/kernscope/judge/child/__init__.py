"""Code that runs in the referee and worker processes, and so may import torch."""
