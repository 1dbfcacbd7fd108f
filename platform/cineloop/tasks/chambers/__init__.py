"""Segmenting the chambers, and grading a shunt from a bubble study."""
