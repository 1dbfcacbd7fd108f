"""The outside world to records: one file a format, one a layout."""
