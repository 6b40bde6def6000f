"""Every format that is stored, with its version and how earlier versions are read."""
