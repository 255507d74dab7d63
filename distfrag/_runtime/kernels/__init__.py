"""What all compiled loops share. A kernel sees only arrays, releases the GIL and starts no threads."""
