"""The stored description of a sweep: the trials in its tables, and the metadata of its report.

The field names are the serialized keys of format 1, so they cannot change.
"""

from typing import Literal

from pydantic import BaseModel

from learners.metrics.scorers import SCORERS, Direction, Scorer

Coordinate = bool | int | float | str | None
BiasDomain = Literal["participants", "predictors", "outcome", "analysis"]
"""The domains of PROBAST."""


class TuningTrialRecord(BaseModel):
    rates: dict[str, float]
    validation_score: float | None
    """None if the trial diverged."""
    pruned: bool


class TunedHyperparameters(BaseModel):
    study: str
    rates: dict[str, float]
    validation_score: float
    at_edge: list[str]
    """The hyperparameters whose best value is near a bound of its search range."""
    tried: list[TuningTrialRecord] = []


class PublishedScoreRecord(BaseModel):
    source: str
    metric: str
    value: float


class OperatingPoint(BaseModel):
    normal: int
    """The label of the healthy class."""
    specificity: float
    prevalence: float | None


class FlowStep(BaseModel):
    step: str
    images: int
    patients: int


class CellRecord(BaseModel):
    coordinates: dict[str, Coordinate]
    marks: dict[str, bool]
    """Protocol flags, which every table shows next to the cell's scores."""
    stages: dict[str, str]
    """The method's family, and the other stages of its pipeline."""
    trials: dict[int, str | None]
    """Trial ids by seed. An id is unknown until its hyperparameters are tuned."""
    tuned: TunedHyperparameters | None = None
    published: list[PublishedScoreRecord] = []


class ExperimentRecord(BaseModel):
    dataset_table: str
    """The artifact of the sweep's run that describes the rows of the test dataset."""
    task: str
    axes: list[str]
    metrics: dict[str, Direction]
    """The optimization direction of each metric. The first is the primary metric."""
    class_metrics: list[str]
    classes: dict[str, str]
    """Class names, by their sanitized form in MLflow's metric names."""
    novel: list[str]
    notes: list[str]
    cells: list[CellRecord]
    declared: list[int] = []
    """The indices of the prespecified primary cell and of its comparator."""
    declared_late: bool = False
    """The prespecification was made or changed after the directory had results."""
    test_patients: list[int] = []
    flow: list[FlowStep] = []
    facts: dict[BiasDomain, list[str]] = {}
    """The items of the risk-of-bias assessment."""
    clinical: OperatingPoint | None = None
    example: str | None = None
    """The artifact of the sweep's run with one image before and after preprocessing."""

    @property
    def scorer(self) -> Scorer:
        return SCORERS[self.task]

    @property
    def primary_metric(self) -> str:
        return next(iter(self.metrics))

    @property
    def prespecification(self) -> tuple[str, list[dict[str, Coordinate]]]:
        return self.primary_metric, [self.cells[index].coordinates for index in self.declared]


class SweepRecord(BaseModel):
    format: int
    name: str
    experiments: dict[str, ExperimentRecord]
