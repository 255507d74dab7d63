"""The search on a graphics card, through torch and Triton. Import it only when one is asked for."""
