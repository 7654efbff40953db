"""Which preprocessing strategy to use: from `trials` to a ranking."""

from stallmap.topics.strategies.analysis.goal import DataSet, Goal
from stallmap.topics.strategies.analysis.ranking import Ranking, rank_strategies
from stallmap.topics.strategies.analysis.studies import Study, default_rankings, find_studies

__all__ = [
    "DataSet",
    "Goal",
    "Ranking",
    "Study",
    "default_rankings",
    "find_studies",
    "rank_strategies",
]
