"""An experiment's results, with its cached estimates, ranking and comparisons."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

from orchestrator.analysis.cell_estimates import EstimatesByCell, compute_cell_estimates
from orchestrator.analysis.comparisons import compare_cells
from orchestrator.analysis.ranking import rank_comparable_cells, select_primary_cell
from orchestrator.analysis.results import CellResults, ExperimentResults
from orchestrator.tracking.run_store import RunStore

PROTOCOL_FLAG_LABELS = {
    ("generated", True): "synthetic images",
    ("separate_patients", False): "patients not separated",
    ("transductive", True): "transductive",
}


@dataclass(frozen=True)
class ExperimentAnalysis(ExperimentResults):
    estimates: EstimatesByCell
    """Contains only the cells that have a finished trial."""

    @cached_property
    def protocol_note(self) -> str:
        """The protocol flags that qualify the scores, as text for captions. Can be empty."""
        labels = []
        for (flag, value), label in PROTOCOL_FLAG_LABELS.items():
            is_flagged = [cell.record.marks.get(flag) == value for cell in self.cells]
            if any(is_flagged):
                labels.append(label if all(is_flagged) else f"{label} in some cells")
        return "; ".join(labels)

    @cached_property
    def primary_cell(self) -> CellResults | None:
        return select_primary_cell(self)

    @cached_property
    def ranking(self) -> list[CellResults]:
        """The cells evaluated on the same episodes as the primary cell, best first."""
        return rank_comparable_cells(self, self.primary_cell) if self.primary_cell else []

    @cached_property
    def comparison_rows(self) -> list[dict[str, Any]]:
        """The rows of `wilcoxon.csv`. Only the primary metric has intervals over patients."""
        primary_pair = set() if self.record.declared_late else set(self.prespecified_cells)
        rows = []
        for cell_a, cell_b, row in compare_cells(self):
            row |= {"patients_low": None, "patients_high": None, "role": "exploratory"}
            if row["metric"] == self.record.primary_metric:
                score_a = self.estimates[cell_a].primary_score
                score_b = self.estimates[cell_b].primary_score
                row["patients_low"], row["patients_high"] = (score_a - score_b).compute_interval()
                if {cell_a, cell_b} == primary_pair:
                    row["role"] = "primary"
            rows.append(row)
        return rows


def analyze_experiment(results: ExperimentResults, store: RunStore) -> ExperimentAnalysis:
    estimates = compute_cell_estimates(results, store)
    return ExperimentAnalysis(results.name, results.record, results.cells, estimates)
