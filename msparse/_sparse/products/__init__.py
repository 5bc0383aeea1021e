"""Products with a sparse factor or a sparse mask."""
