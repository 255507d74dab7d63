"""Our own methods, built on the published ones: curation, novelty, segments and motifs."""
