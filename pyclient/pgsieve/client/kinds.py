"""What a new table holds, and the distances by which tables are searched."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

from pgsieve.client.batches import whole_number
from pgsieve.errors import InputError

CodeMetric = Literal["hamming", "jaccard"]
VectorMetric = Literal["cosine", "inner_product", "l2"]


class Metric(NamedTuple):
    method: str
    operator: str
    class_suffix: str  # of pgvector's operator classes, whose names ours share


METRICS = {
    "hamming": Metric("mih", "<~>", "_hamming_ops"),
    "jaccard": Metric("mih", "<%>", "_jaccard_ops"),
    "cosine": Metric("scann", "<=>", "_cosine_ops"),
    "inner_product": Metric("scann", "<#>", "_ip_ops"),
    "l2": Metric("scann", "<->", "_l2_ops"),
}


def metric_names(method: str) -> list[str]:
    return [name for name, metric in METRICS.items() if metric.method == method]


def check_metric(metric: str, method: str) -> None:
    if metric not in (names := metric_names(method)):
        wanted = f"one of {', '.join(names)}" if names else "left out"
        raise InputError(f"the metric must be {wanted}, not {metric!r}")


@dataclass(frozen=True)
class Codes:
    """Binary codes, searched through a mih index."""

    bits: int
    metric: CodeMetric = "hamming"

    def column_type(self, schemas: dict[str, str]) -> str:
        check_metric(self.metric, "mih")
        bits = whole_number(self.bits, "bits")
        return "bigint" if (bits, self.metric) == (64, "hamming") else f"bit({bits})"


@dataclass(frozen=True)
class Vectors:
    """Embeddings, searched through a scann index. `half` stores them as 16-bit floats."""

    dimensions: int
    metric: VectorMetric
    half: bool = False

    def column_type(self, schemas: dict[str, str]) -> str:
        check_metric(self.metric, "scann")
        name = "halfvec" if self.half else "vector"
        return f"{schemas['vector']}.{name}({whole_number(self.dimensions, 'dimensions')})"


@dataclass(frozen=True)
class Spheres:
    """Fingerprints, each with its own tolerance, searched through an rbv index."""

    dimensions: int

    def column_type(self, schemas: dict[str, str]) -> str:
        return f"{schemas['pgsieve']}.hypersphere({whole_number(self.dimensions, 'dimensions')})"


Kind = Codes | Vectors | Spheres

COLUMN_NAMES = {Codes: "code", Vectors: "embedding", Spheres: "sphere"}
