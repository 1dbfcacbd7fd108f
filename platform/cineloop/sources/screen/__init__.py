"""Reading a scanner's screen: where the scan is, what is drawn over it, and whether it is 2D."""
