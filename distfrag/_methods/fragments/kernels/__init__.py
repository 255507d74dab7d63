"""The compiled loops of fragmentation."""
