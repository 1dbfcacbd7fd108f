"""Telling which view a still shows."""
