"""Showing what was found: the report, tables and maps."""
