"""Grading aortic stenosis from all the stills of a study."""
