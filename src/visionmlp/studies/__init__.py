"""`visionmlp study`: from a plan of arms, seeds and data sets to their runs and one table."""
