"""Ratios measured side by side. docs/speed.md gives the current figures."""
