"""The models that the server knows: named ones from disk, and those that requests brought along."""

from service.models.finding import NAME, Repository, find_model_files
from service.models.model import Model, source_of
from service.models.registry import Models

__all__ = ["NAME", "Model", "Models", "Repository", "find_model_files", "source_of"]
