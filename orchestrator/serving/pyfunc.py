"""The loader for `mlflow.pyfunc.load_model`. Stored MLmodel files contain this module's path."""

from pathlib import Path

import pandas as pd

from data_prep.errors import InputError
from learners.inference.model import load_model
from orchestrator.serving.classification import classify_files


class PyfuncModel:
    def __init__(self, path: str) -> None:
        self.model = load_model(Path(path))
        if self.model.learner.task.predicts_images:
            raise InputError(
                "the pyfunc interface supports only classification, but this model has "
                f"task={self.model.metadata.task}. Use `shotsweep predict`, which writes images."
            )

    def predict(self, table: pd.DataFrame) -> pd.DataFrame:
        """Classify each `image` without a `label`, using the labeled rows as the support set."""
        has_label = table["label"].notna() & (table["label"] != "")
        paths = table["image"].map(str)
        support_paths = paths[has_label].groupby(table["label"][has_label].map(str)).agg(list)
        return classify_files(self.model, support_paths.to_dict(), paths[~has_label].tolist())


_load_pyfunc = PyfuncModel
