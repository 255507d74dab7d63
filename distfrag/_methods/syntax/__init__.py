"""Syntax analysis: a lossless grammar over sets of symbols."""
