"""The one loop, with its schedules, EMA and checkpoints."""
