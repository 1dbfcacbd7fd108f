"""Named, typed settings."""
