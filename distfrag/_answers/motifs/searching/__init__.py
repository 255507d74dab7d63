"""Finding known motifs in pixels: anchors meet keys, which propose the places that `searcher` checks."""
