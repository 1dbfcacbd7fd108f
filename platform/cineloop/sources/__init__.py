"""The outside world to records: one file a format, one a layout."""

PHANTOM_MARK = "PHANTOM.json"  # in or above a source, it says that the files are synthetic
