"""Solving linear systems: by substitution, and by preconditioned Krylov methods."""
