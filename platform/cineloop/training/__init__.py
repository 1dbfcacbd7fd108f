"""The one loop, with its schedules, averaging and checkpoints."""
