"""MLflow's client for a results directory's database or its tracking server."""

import logging
import os
from collections.abc import Callable
from functools import partial
from typing import Any

from mlflow import MlflowClient
from mlflow.exceptions import MlflowException
from tenacity import RetryCallState, Retrying, retry_if_exception, wait_exponential

from data_prep.errors import InputError
from orchestrator.tracking.mlflow_sqlite import prepare_database
from orchestrator.tracking.results_directory import ResultsDirectory, build_sqlite_uri

MAX_RETRY_DELAY_SECONDS = 30

logger = logging.getLogger(__name__)

# With MLflow's default retries, an invalid URI takes minutes to fail.
os.environ.setdefault("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "1")
logging.getLogger("mlflow").setLevel(logging.WARNING)
logging.getLogger("mlflow.store.db.utils").setLevel(logging.CRITICAL)  # It logs what it raises.
os.environ.setdefault("MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT", "true")
os.environ.setdefault("MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR", "false")


class RetryingMlflowClient:
    """Retries each call until the server responds. Finished trials wait in their workers."""

    def __init__(self, client: MlflowClient) -> None:
        self._client = client
        self._retrying = Retrying(
            retry=retry_if_exception(_is_connection_error),
            wait=wait_exponential(max=MAX_RETRY_DELAY_SECONDS),
            before_sleep=self._log_outage,
        )

    def __getattr__(self, name: str) -> Callable[..., Any]:
        return partial(self._retrying, getattr(self._client, name))

    def _log_outage(self, state: RetryCallState) -> None:
        if state.attempt_number == 1:
            uri = self._client.tracking_uri
            logger.warning("The tracking server %s does not answer. Waiting for it.", uri)


def create_client(directory: ResultsDirectory) -> MlflowClient | RetryingMlflowClient:
    if uri := directory.metadata.tracking_uri:
        return _connect_to_server(uri, directory.metadata.name)
    prepare_database(directory)
    uri = build_sqlite_uri(directory.database)
    return MlflowClient(uri, uri)


def _connect_to_server(uri: str, experiment_name: str) -> RetryingMlflowClient:
    client = MlflowClient(uri, uri)
    try:
        client.get_experiment_by_name(experiment_name)
    except MlflowException as error:
        raise InputError(
            f"tracking_uri: {uri} does not answer: {error.message}\n"
            "Start the MLflow server, or correct `tracking_uri`."
        ) from error
    return RetryingMlflowClient(client)


def _is_connection_error(error: BaseException) -> bool:
    # The exceptions of `requests` derive from OSError.
    return isinstance(error, MlflowException) and isinstance(error.__context__, OSError)
