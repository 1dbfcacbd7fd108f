"""Any label of a study (a finding), from pairs of like frames, since much of echo lies in how frames differ."""
