"""Search by example: the exact nearest rows of some queries."""
