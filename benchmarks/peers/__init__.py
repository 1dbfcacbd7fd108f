"""What cineloop is measured against: the published code, and what a good engineer would write."""
