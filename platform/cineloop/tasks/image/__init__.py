"""A label of each file, such as its view, from a few labels and the unlabelled pool."""
