"""Recipes: a preparation of the features, an objective, and a way to score, which belong together."""

from ocgnn_scale.recipes.classify import ClassifyRecipe
from ocgnn_scale.recipes.default import DefaultRecipe
from ocgnn_scale.recipes.paper import PaperRecipe
from ocgnn_scale.recipes.recipe import Columns, Recipe, Schema
from ocgnn_scale.recipes.similarity import SimilarityRecipe
from ocgnn_scale.settings import Settings

__all__ = ["RECIPES", "Columns", "Recipe", "Schema", "new_recipe"]

RECIPES: dict[str, type[Recipe]] = {
    "default": DefaultRecipe,
    "paper": PaperRecipe,
    "classify": ClassifyRecipe,
    "similarity": SimilarityRecipe,
}


def new_recipe(settings: Settings, schema: Schema) -> Recipe:
    """The one-class objective has a choice of recipes. Each other objective is its own."""
    return RECIPES[settings.recipe if settings.objective == "one-class" else settings.objective](
        settings, schema
    )
