"""Which recipe suits the data, for a user who has named none."""

from visionmlp.core.errors import counted
from visionmlp.core.naming import command, option
from visionmlp.data.labels import folded
from visionmlp.training.setup import Setup

_FEW_IMAGES = 1000
# A backbone that was pretrained on photographs has little to offer below this side.
_SMALLEST_SIDE_FOR_PROBE = 32


def recipe_advice(setup: Setup) -> str | None:
    data, recipe = setup.data, setup.recipe
    if recipe.init or recipe.pretrained:
        return None
    sites = {folded(row.site) for row in data.record.rows if row.site}
    probe, choose = option("recipe", "probe"), f"`{command('study')} choose`"
    if len(sites) > 1:
        return (
            f"These images come from {len(sites)} sites, and the default recipe learns what is peculiar to each. "
            f"For a model that holds at others, try {option('recipe', 'robust')} or {probe}. {choose} compares them."
        )
    if len(data.train) < _FEW_IMAGES and min(data.preprocessing.size) >= _SMALLEST_SIDE_FOR_PROBE:
        return (
            f"With only {counted(len(data.train), 'training image')}, a pretrained backbone may do better: {probe}. "
            f"{choose} compares it with the MLPs."
        )
    return None
