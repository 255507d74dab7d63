"""A vector for each image, or for each tile of a large one, by any encoder."""
