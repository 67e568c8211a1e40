"""Trees, statistics, learners and metrics, with no Beam. Only the names below are public."""

from typing import TYPE_CHECKING

from incdt_core.runtime.collector import collector_paused

with collector_paused():
    from incdt_core.models.model import Model
    from incdt_core.store.following import load_model

__all__ = ["Model", "TreeClassifier", "TreeRegressor", "load_model"]

if TYPE_CHECKING:
    from incdt_core.estimators.classifier import TreeClassifier
    from incdt_core.estimators.regressor import TreeRegressor
else:

    def __getattr__(name: str) -> type:
        """The estimator comes on demand, so that reading a stored model loads neither numba nor scikit-learn."""
        if name not in ("TreeClassifier", "TreeRegressor"):
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        try:
            import sklearn  # noqa: F401
        except ImportError as error:
            raise ImportError(f"{name} needs scikit-learn. Install incdt with its `sklearn` extra.") from error
        from incdt_core.estimators.classifier import TreeClassifier
        from incdt_core.estimators.regressor import TreeRegressor

        return TreeClassifier if name == "TreeClassifier" else TreeRegressor
