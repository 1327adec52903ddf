"""Run any Unity ML-Agents build as a Gymnasium or PettingZoo environment."""

__version__ = "0.1.0"
