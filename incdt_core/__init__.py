"""Trees, statistics, learners and metrics, with no Beam. Only the names below are public."""

from incdt_core.model import Model
from incdt_core.store import load_model

__all__ = ["Model", "load_model"]
