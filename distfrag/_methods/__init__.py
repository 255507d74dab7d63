"""The published methods: k-means, fragments, syntax, and their statistics."""
