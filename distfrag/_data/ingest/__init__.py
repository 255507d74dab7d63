"""From files to stores of patches, images or vectors."""
