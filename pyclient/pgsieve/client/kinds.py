"""What a new table holds, and the distances by which tables are searched."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

from pgsieve.client.batches import whole_number
from pgsieve.errors import InputError

MetricName = Literal["cosine", "inner_product", "l2"]


class Metric(NamedTuple):
    operator: str
    class_suffix: str  # of pgvector's operator classes, whose names scann shares


METRICS = {
    "cosine": Metric("<=>", "_cosine_ops"),
    "inner_product": Metric("<#>", "_ip_ops"),
    "l2": Metric("<->", "_l2_ops"),
}


def check_metric(metric: str) -> None:
    if metric not in METRICS:
        raise InputError(f"the metric must be one of {', '.join(METRICS)}, not {metric!r}")


@dataclass(frozen=True)
class Codes:
    """Binary codes, searched by Hamming distance through a mih index."""

    bits: int

    def column_type(self, schemas: dict[str, str]) -> str:
        return "bigint" if self.bits == 64 else f"bit({whole_number(self.bits, 'bits')})"


@dataclass(frozen=True)
class Vectors:
    """Embeddings, searched through a scann index. `half` stores them as 16-bit floats."""

    dimensions: int
    metric: MetricName
    half: bool = False

    def column_type(self, schemas: dict[str, str]) -> str:
        check_metric(self.metric)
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
