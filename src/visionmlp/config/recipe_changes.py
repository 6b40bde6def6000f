"""What the packaged recipes have gained since the first release. A run or study that began before goes on without."""

from collections.abc import Container

from visionmlp.config.recipe import Recipe

# Both belong to resnet-a2, and so to any recipe that extends it.
_ADDITIONS = {"bce_threshold": 0.2, "crop_fraction": 0.95}


def without_additions(recipe: Recipe, begun_with: Container[str] = ()) -> Recipe:
    """`recipe` as it was when something began that has set only the settings named in `begun_with`."""
    defaults = {}
    for name, value in _ADDITIONS.items():
        if getattr(recipe, name) == value and name not in begun_with:
            defaults[name] = Recipe.model_fields[name].default
    return recipe.model_copy(update=defaults)
