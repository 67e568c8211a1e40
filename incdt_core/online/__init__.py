"""Learning in order from Arrow batches, for streams, --keep-order, `prequential` and the library."""

from incdt_core.online.learner import OnlineLearner
from incdt_core.online.one_pass import OnePassLearner
from incdt_core.online.scoring import ScoringLearner

__all__ = ["OnePassLearner", "OnlineLearner", "ScoringLearner"]
