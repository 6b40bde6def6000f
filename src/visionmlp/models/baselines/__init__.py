"""timm's models, as baselines."""
