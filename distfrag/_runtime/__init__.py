"""What every job stands on: passes, memory, clusters, stores, and what all kernels share."""
