"""Launchers with the bits of the real ones, for the time before those are worth compiling."""
