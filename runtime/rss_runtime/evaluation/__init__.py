"""One harness for every task, policy, filter and attack."""

from rss_runtime.evaluation.harness import evaluate

__all__ = ["evaluate"]
