"""Learning motifs and their grammar on a sample. `rounds` runs the other steps."""
