"""Indexing, joining and changing shapes."""
