"""What the audit keeps between starts. Losing any of it costs time, and changes no result."""
