"""HTML pages, their figures, and the rating server."""
