"""Calls about the process as a whole: its configuration, its caches and its warm-up."""
