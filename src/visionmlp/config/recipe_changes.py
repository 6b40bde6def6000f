"""How the packaged recipes have changed. A run or study that began before goes on as it began."""

from collections.abc import Container

from visionmlp.config.recipe import Recipe

# What these names stood for before they were tuned on the development suite.
EARLIER_VERSIONS = {"robust": "robust-v1", "probe": "probe-v1"}
# Both belong to resnet-a2, and so to any recipe that extends it.
_ADDITIONS = {"bce_threshold": 0.2, "crop_fraction": 0.95}


def without_additions(recipe: Recipe, begun_with: Container[str] = ()) -> Recipe:
    """`recipe` as it was when something began that has set only the settings named in `begun_with`."""
    defaults = {}
    for name, value in _ADDITIONS.items():
        if getattr(recipe, name) == value and name not in begun_with:
            defaults[name] = Recipe.model_fields[name].default
    return recipe.model_copy(update=defaults)
