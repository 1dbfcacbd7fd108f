"""Synthetic hearts, written in the real layouts."""
