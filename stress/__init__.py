"""Long runs that try to break msparse through its public calls."""
