"""Head motion: its simulation, its range in a study, and a score for it."""
