"""What MLflow calls to load a logged version as a pyfunc model. Logged models name this module, so it never moves."""

import os
import shutil
import sys
from typing import Any

from incdt_core.models.model import Model
from incdt_core.store.following import load_model
from incdt_core.store.versions import ENCODING, MANIFEST, ModelStore, ModelVersion, model_file
from incdt_schemas.sources.frames import frame_to_arrow
from incdt_schemas.storage import files

# All that scoring imports. docs/guides/serving.md lists them too.
SCORING_PACKAGES = ("numba", "numpy", "pyarrow", "pydantic", "xxhash")


def copy_for_scoring(stored: ModelVersion, folder: str) -> None:
    """A store of the one version, without its learning state and its raw rows."""
    copy, version = ModelStore(folder), stored.version
    for name in (ENCODING, model_file(type(stored.model))):
        files.write(copy.path(version, name), stored.store.read(stored.manifest, name))
    files.write(copy.path(version, MANIFEST), files.read(stored.store.path(version, MANIFEST)))
    copy.promote(version)


def copy_code(folder: str) -> list[str]:
    """The packages that score, under the names that import them. No package index has them."""
    ignored = shutil.ignore_patterns("__pycache__")
    return [
        shutil.copytree(sys.modules[name].__path__[0], os.path.join(folder, name), ignore=ignored)
        for name in ("incdt_core", "incdt_schemas")
    ]


class PyfuncModel:
    def __init__(self, model: Model) -> None:
        self._model = model

    def predict(self, model_input: Any, params: dict[str, Any] | None = None) -> Any:
        """A pandas frame with the columns of `incdt predict`, and the input's index."""
        import pandas

        is_frame = hasattr(model_input, "columns")
        rows = model_input if is_frame else pandas.DataFrame(model_input)
        predictions = self._model.predict(frame_to_arrow(rows)).to_pandas()
        return predictions.set_index(rows.index) if isinstance(rows, pandas.DataFrame) else predictions


def _load_pyfunc(path: str) -> PyfuncModel:
    return PyfuncModel(load_model(path))
