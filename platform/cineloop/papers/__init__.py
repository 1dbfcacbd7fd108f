"""Each paper's whole experiment, with its published recipe and with ours. Each is a module with the same parts:

TITLE, and QUICK, which says what the quick setting shrinks
is_the_papers(dataset) -> bool
plan(dataset, outside, quick, gpu) -> list of Cell, with the data checked
carry_out(cell, trainer, outside) -> Results
describe(finished) -> Described
describe_data(selection) -> Described
"""
