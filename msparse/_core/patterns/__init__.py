"""Where entries are stored: patterns, their checks, and the plans between them."""
