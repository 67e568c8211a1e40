"""Beam transforms over Arrow batches, dictionaries and `beam.Row`s. Only the names below are public."""

import importlib
from typing import TYPE_CHECKING

__all__ = ["Evaluate", "LearnStream", "Predict", "ReadTable", "Sample", "Train", "TreeModelHandler"]

if TYPE_CHECKING:
    from incdt_transforms.inference import TreeModelHandler
    from incdt_transforms.predict import Evaluate, Predict
    from incdt_transforms.reading import ReadTable
    from incdt_transforms.sample import Sample
    from incdt_transforms.stream import LearnStream
    from incdt_transforms.train import Train
else:
    _MODULES = {
        "Evaluate": "predict",
        "LearnStream": "stream",
        "Predict": "predict",
        "ReadTable": "reading",
        "Sample": "sample",
        "Train": "train",
        "TreeModelHandler": "inference",
    }

    def __getattr__(name: str) -> type:
        """Each comes on demand, so that a command or a worker loads only the stages that it runs."""
        if name not in _MODULES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(importlib.import_module(f"{__name__}.{_MODULES[name]}"), name)
