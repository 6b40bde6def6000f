"""`serve`: a page for people and a route for programs. With an export, nothing here imports torch."""
