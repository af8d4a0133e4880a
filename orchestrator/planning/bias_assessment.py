"""The participant flow, and the PROBAST items that are known before an experiment runs."""

from collections.abc import Iterator, Sequence

import pandas as pd

from data_prep.metadata.manifest import count_images
from orchestrator.planning.data_splits import ExperimentSplits
from orchestrator.planning.plan import CellPlan
from orchestrator.tracking.records import BiasDomain, FlowStep


def build_participant_flow(plans: Sequence[CellPlan]) -> list[FlowStep]:
    """Account for each image of the test dataset, from the label file to the splits."""
    dataset = plans[0].splits.test_dataset
    originals = dataset.table[dataset.table["original"] == dataset.table.index]
    excluded = [
        FlowStep(
            step=f"excluded: {exclusion.reason}",
            images=exclusion.images,
            patients=exclusion.patients,
        )
        for exclusion in dataset.exclusions
        if exclusion.images
    ]
    if dataset.merged_patient_count:
        name = "merged: patients who share an image"
        excluded.append(FlowStep(step=name, images=0, patients=dataset.merged_patient_count))
    eligible = _build_flow_step("eligible", originals)
    listed = FlowStep(
        step="listed",
        images=sum(entry.images for entry in (eligible, *excluded)),
        patients=sum(entry.patients for entry in (eligible, *excluded)),
    )
    steps = [listed, *excluded, eligible]
    all_splits = select_distinct_splits(plans)
    for splits in all_splits:
        suffix = f", {format_patient_setting(splits)}" if len(all_splits) > 1 else ""
        steps += _build_split_steps(splits, originals, suffix)
    return steps


def build_bias_items(plans: Sequence[CellPlan]) -> dict[BiasDomain, list[str]]:
    return {
        "participants": list(dict.fromkeys(_describe_participants(plans))),
        "predictors": list(dict.fromkeys(_describe_predictors(plans))),
        "outcome": list(_describe_outcome(plans[0].splits)),
        "analysis": [_describe_tuning(plans)],
    }


def describe_data_leakage(plans: Sequence[CellPlan]) -> Iterator[str]:
    """Describe each actual or prevented overlap between the test data and the training data."""
    dataset = plans[0].splits.test_dataset
    if dataset.merged_patient_count and "patient" in dataset.manifest.table:
        yield (
            f"Patient leakage in the dataset: {dataset.merged_patient_count:,} patient ids share "
            "an image or a near-duplicate with another id. Linked ids count as one patient."
        )
    training_splits = {plan.splits for plan in plans if plan.spec.training or plan.spec.pretraining}
    if shared_count := max(map(_count_shared_patients, training_splits), default=0):
        yield (
            f"Patient leakage: {shared_count:,} test patients also have images in the training "
            "split, in cells with `separate_patients: false`."
        )
    for name, pretraining_dataset in _get_pretraining_datasets(plans).items():
        if pretraining_dataset and pretraining_dataset == dataset.manifest.parent_dataset:
            yield (
                f"Pretraining leakage: {name} was pretrained on {pretraining_dataset}, which "
                "contains the test images and their labels."
            )


def select_distinct_splits(plans: Sequence[CellPlan]) -> list[ExperimentSplits]:
    """Return one `ExperimentSplits` for each value of `separate_patients`."""
    return list({plan.splits.separate_patients: plan.splits for plan in plans}.values())


def format_patient_setting(splits: ExperimentSplits) -> str:
    return f"separate_patients {str(splits.separate_patients).lower()}"


def _build_split_steps(
    splits: ExperimentSplits, originals: pd.DataFrame, suffix: str
) -> Iterator[FlowStep]:
    test_rows = originals[originals.index.isin(splits.split.holdout.index)]
    base_rows = originals[originals.index.isin(splits.split.train.index)]
    yield _build_flow_step(f"test{suffix}", test_rows)
    image_ids = originals["image" if splits.test_dataset.has_masks else "original"]
    unassigned_rows = originals[~image_ids.isin(image_ids[[*test_rows.index, *base_rows.index]])]
    if len(unassigned_rows):
        yield _build_flow_step(f"excluded: would leak between splits{suffix}", unassigned_rows)
    yield _build_flow_step(f"{'base' if splits.uses_one_dataset else 'unused'}{suffix}", base_rows)


def _build_flow_step(name: str, rows: pd.DataFrame) -> FlowStep:
    return FlowStep(step=name, images=count_images(rows), patients=rows["patient"].nunique())


def _describe_participants(plans: Sequence[CellPlan]) -> Iterator[str]:
    dataset = plans[0].splits.test_dataset
    yield from dataset.caveats
    yield f"Near-duplicate groups: {dataset.duplicate_group_count:,}."
    for splits in dict.fromkeys(plan.splits for plan in plans):
        patient_counts = splits.test_rows.groupby("label")["patient"].nunique()
        yield (
            f"With {format_patient_setting(splits)}, {_count_shared_patients(splits):,} of "
            f"{splits.test_rows['patient'].nunique():,} test patients are also in the base split. "
            f"The smallest test class, {dataset.class_names[patient_counts.idxmin()]}, has "
            f"{patient_counts.min():,} patients."
        )
    if column_split := dataset.reader.split:
        uses_base_support = column_split.support_from == "base"
        suffix = ", and support sets come from outside it" if uses_base_support else ""
        yield f"The column {column_split.column} defines the test split{suffix}."
    elif plans[0].splits.uses_one_dataset:
        yield "The training and test splits come from the same dataset."


def _describe_predictors(plans: Sequence[CellPlan]) -> Iterator[str]:
    dataset = plans[0].splits.test_dataset
    yield f"All images have the same preprocessing: {dataset.reader.preprocessor}."
    backbones_by_dataset: dict[str, list[str]] = {}
    for name, pretraining_dataset in _get_pretraining_datasets(plans).items():
        backbones_by_dataset.setdefault(pretraining_dataset, []).append(name)
    for pretraining_dataset, names in backbones_by_dataset.items():
        if not pretraining_dataset:
            yield f"Pretrained on an unrecorded dataset: {', '.join(names)}."
        elif pretraining_dataset != dataset.manifest.parent_dataset:
            yield (
                f"Pretrained on {pretraining_dataset}, which is not known to contain the test "
                f"images: {', '.join(names)}."
            )
    if not any(plan.spec.method.is_transductive for plan in plans):
        yield "No cell is transductive: a prediction depends only on its query and the support set."
    for plan in plans:
        if column := plan.splits.match_on:
            strata = "; ".join(
                f"{value} with {', '.join(names)}"
                for value, names in plan.splits.list_matched_classes(plan.spec.shape).items()
            )
            yield f"{plan.spec.shape.shots}-shot episodes matched on {column} sample {strata}."


def _describe_outcome(splits: ExperimentSplits) -> Iterator[str]:
    dataset = splits.test_dataset
    if dataset.manifest.label_source:
        yield f"The labels come from {dataset.manifest.label_source}."
    class_count = splits.test_rows["label"].nunique()
    yield f"Test classes: {class_count:,}. Not seen in training: {len(splits.novel_labels):,}."
    if dataset.has_masks:
        yield (
            f"Masks are compared at {dataset.reader.image_size} px. "
            "Two empty masks count as a perfect match."
        )
        return
    yield f"Identical images excluded for conflicting labels: {dataset.exclusions[-1].images:,}."
    yield "Query sets are class-balanced, so precision does not reflect the real prevalence."


def _describe_tuning(plans: Sequence[CellPlan]) -> str:
    if study_ids := {plan.study.id for plan in plans if plan.study}:
        return f"Hyperparameters were tuned on validation data only. Studies: {len(study_ids):,}."
    return "No hyperparameter was tuned."


def _get_pretraining_datasets(plans: Sequence[CellPlan]) -> dict[str, str]:
    """Map the name of each pretrained backbone to its dataset, or to "" if that is unknown."""
    backbones = dict.fromkeys(plan.spec.backbone for plan in plans)
    return {backbone.name: backbone.pretraining for backbone in backbones if backbone.weights}


def _count_shared_patients(splits: ExperimentSplits) -> int:
    if not splits.uses_one_dataset:
        return 0
    return len(set(splits.base_rows["patient"]) & set(splits.test_rows["patient"]))
