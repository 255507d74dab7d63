"""Visual words, and a vector of features for each image."""
