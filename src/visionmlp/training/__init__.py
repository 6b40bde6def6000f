"""Training: from a source and a recipe to a run folder."""
