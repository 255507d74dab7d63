"""The one exact search for the nearest members of a set, which are called its centres. See `search`."""
