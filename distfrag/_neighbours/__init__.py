"""The exact search for the nearest members of a set."""
