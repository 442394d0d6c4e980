"""What the gate reports. Nothing here ever holds the text that was found."""

from dataclasses import dataclass
from typing import NamedTuple

DATA_CLASSES = ("pii", "financial", "phi", "confidential", "unscanned")

_KINDS = {
    "pii": "person email phone address national_id ip_address birth_date",
    "financial": "card iban account routing_number wallet transaction",
    "phi": "health_record health",
    "confidential": "api_key private_key password marking term pattern caller_flag",
    "unscanned": "attachment",
}
CLASS_OF_KIND = {kind: name for name, kinds in _KINDS.items() for kind in kinds.split()}

#: Kinds that count only when the same request also says whom they concern.
CONTEXT_KINDS = frozenset({"health", "transaction"})


class Span(NamedTuple):
    """A detector's match, in characters."""

    kind: str
    start: int
    end: int


@dataclass(frozen=True, slots=True)
class Finding:
    """Sensitive data at characters `start` to `end` of the field at `path`."""

    data_class: str
    kind: str
    path: str = ""
    start: int = 0
    end: int = 0

    def __str__(self) -> str:
        position = f"[{self.start}:{self.end}]" if self.end else ""
        place = f" at {self.path}{position}" if self.path or position else ""
        return f"{self.data_class} ({self.kind}){place}"


@dataclass(frozen=True, slots=True)
class Scan:
    """Everything that the gate found in one text or request."""

    findings: tuple[Finding, ...] = ()

    @property
    def classes(self) -> frozenset[str]:
        """The data classes present; empty for ordinary traffic."""
        return frozenset(finding.data_class for finding in self.findings)
