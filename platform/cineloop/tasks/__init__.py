"""What is particular to each kind of model, a folder each, and what they share. `task.py` is their contract."""
