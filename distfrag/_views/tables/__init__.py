"""The labels of a run's stores as one table, and its exports."""
