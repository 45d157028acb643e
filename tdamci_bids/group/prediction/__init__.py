"""Apply a stored model to other subjects."""
