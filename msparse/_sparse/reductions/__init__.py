"""Sums and statistics along axes."""
