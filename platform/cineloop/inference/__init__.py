"""A saved model with its preprocessing, and how to run it."""
