"""Builds the stored description of a planned experiment: its metrics, classes and notes."""

import re
from collections.abc import Iterator, Sequence
from functools import cache

import pandas as pd

from data_prep.datasets.dataset import Dataset
from data_prep.hashing import compute_digest
from data_prep.metadata.manifest import count_images
from learners.tasks.base import TASKS
from orchestrator.planning.bias_assessment import (
    build_bias_items,
    build_participant_flow,
    describe_data_leakage,
    format_patient_setting,
    select_distinct_splits,
)
from orchestrator.planning.plan import CellPlan
from orchestrator.tracking.records import (
    CellRecord,
    ExperimentRecord,
    OperatingPoint,
    PublishedScoreRecord,
)

GENERATED_NOTE = (
    "The images are generated. The scores test the pipeline and have no clinical meaning."
)
PATIENT_OVERLAP_NOTE = (
    "Patients are not separated in cells with `separate_patients: false`: a patient or a "
    "near-duplicate can occur in the training split, the support set and the query set, which "
    "inflates the scores."
)
VALIDATION_NOTE = "These scores are from the validation split. The test split was not used."
TRANSDUCTIVE_NOTE = "Transductive cells normalize each query with statistics of the other queries."


@cache
def build_class_keys(class_names: tuple[str, ...]) -> dict[int, str]:
    """Map each label to a unique key that is valid in an MLflow metric name."""
    keys = [re.sub(r"[^A-Za-z0-9_-]+", "_", name)[:100] for name in class_names]
    are_unique = len({key.casefold() for key in keys}) == len(keys)
    return {label: key if are_unique else f"{key}_{label}" for label, key in enumerate(keys)}


@cache
def get_dataset_table_name(dataset: Dataset) -> str:
    return f"dataset-{compute_digest(dataset.id, dataset.anonymized_csv)}.csv"


def get_protocol_flags(plan: CellPlan) -> dict[str, bool]:
    datasets = (plan.splits.test_dataset, plan.splits.train_dataset)
    return {
        "separate_patients": plan.splits.separate_patients,
        "transductive": plan.spec.method.is_transductive,
        "generated": any(dataset.manifest.is_synthetic for dataset in datasets),
    }


def build_cell_record(plan: CellPlan) -> CellRecord:
    experiment = plan.grid.experiment
    spec = plan.spec
    shots = spec.shape.shots
    return CellRecord(
        coordinates=plan.cell.coordinates,
        marks=get_protocol_flags(plan),
        stages={
            "family": spec.method.family,
            "pretraining": plan.cell.config.pretraining if spec.backbone.is_pretrained else "none",
            "augmentation": spec.training.augmentation if spec.training else "none",
        },
        trials=dict.fromkeys(experiment.seed_list),
        published=[
            PublishedScoreRecord(
                source=entry.source, metric=entry.metric, value=entry.by_shots[shots]
            )
            for entry in experiment.published
            if shots in entry.by_shots and plan.cell.matches(entry.cell)
        ],
    )


def build_experiment_record(plans: Sequence[CellPlan], cells: list[CellRecord]) -> ExperimentRecord:
    """Describe the experiment that all of `plans` belong to."""
    grid = plans[0].grid
    splits = plans[0].splits
    dataset = splits.test_dataset
    class_keys = build_class_keys(dataset.class_names)
    scorer = TASKS[grid.experiment.task].scorer
    metrics = scorer.get_metric_directions(is_ordinal=dataset.is_ordinal)
    primary_metric = grid.experiment.primary.metric or scorer.main_metric
    metrics = {primary_metric: metrics[primary_metric]} | metrics  # The first one is primary.
    if splits.tests_seen_and_unseen:
        metrics |= dict.fromkeys(scorer.novelty_metrics, "higher")
    operating_point = None
    if dataset.normal is not None:
        clinical_settings = grid.experiment.clinical.model_dump()
        operating_point = OperatingPoint(normal=dataset.normal, **clinical_settings)
    return ExperimentRecord(
        dataset_table=get_dataset_table_name(dataset),
        axes=list(grid.axes),
        task=grid.experiment.task,
        metrics=metrics,
        class_metrics=scorer.class_metrics,
        novel=[dataset.class_names[label] for label in splits.novel_labels],
        classes={class_keys[label]: name for label, name in enumerate(dataset.class_names)},
        notes=build_notes(plans),
        cells=cells,
        declared=[grid.cells.index(cell) for cell in grid.prespecified_cells],
        test_patients=_list_test_patients(plans),
        flow=build_participant_flow(plans),
        clinical=operating_point,
        facts=build_bias_items(plans),
    )


def build_notes(plans: Sequence[CellPlan]) -> list[str]:
    """Return the notes that `--plan` and the report show for one experiment."""
    experiment = plans[0].grid.experiment
    cell_flags = [get_protocol_flags(plan) for plan in plans]
    conditions = {
        GENERATED_NOTE: any(flags["generated"] for flags in cell_flags),
        PATIENT_OVERLAP_NOTE: not all(flags["separate_patients"] for flags in cell_flags),
        VALIDATION_NOTE: experiment.score_on == "validation",
        TRANSDUCTIVE_NOTE: any(flags["transductive"] for flags in cell_flags),
    }
    notes = [note for note, applies in conditions.items() if applies]
    notes += TASKS[experiment.task].notes
    notes += describe_data_leakage(plans)
    all_splits = select_distinct_splits(plans)
    notes += all_splits[0].test_dataset.caveats
    notes += _describe_exclusions("Dataset", all_splits[0].test_dataset)
    if not all_splits[0].uses_one_dataset:
        notes += _describe_exclusions("Training dataset", all_splits[0].train_dataset)
    for splits in all_splits:
        suffix = f" with {format_patient_setting(splits)}" if len(all_splits) > 1 else ""
        notes.append(
            f"Split{suffix}: base {_format_split_size(splits.base_rows)}; "
            f"test {_format_split_size(splits.test_rows)}."
        )
    return notes


def _list_test_patients(plans: Sequence[CellPlan]) -> list[int]:
    all_splits = {plan.splits for plan in plans}
    return sorted({patient for splits in all_splits for patient in splits.test_rows["patient"]})


def _describe_exclusions(title: str, dataset: Dataset) -> Iterator[str]:
    reasons = [
        f"{exclusion.images:,} ({exclusion.reason})"
        for exclusion in dataset.exclusions
        if exclusion.images
    ]
    if reasons:
        yield f"{title}: excluded images: {'; '.join(reasons)}."
    if dataset.duplicate_group_count:
        yield (
            f"{title}: near-duplicate groups, each counted as one patient: "
            f"{dataset.duplicate_group_count:,}."
        )


def _format_split_size(rows: pd.DataFrame) -> str:
    return (
        f"{count_images(rows):,} images of {rows['patient'].nunique():,} patients "
        f"in {rows['label'].nunique():,} classes"
    )
