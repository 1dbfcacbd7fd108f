"""Searches that any task can have. `request.Search` is their contract."""
