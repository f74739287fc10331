"""The pipeline's metrics."""

from apache_beam.metrics import Metrics

METRICS_NAMESPACE = "tfx.Transform"


def count(name: str, amount: int, namespace: str = METRICS_NAMESPACE) -> None:
    Metrics.counter(namespace, name).inc(amount)
