import time
from unittest.mock import Mock

import pytest
from mlflow.exceptions import MlflowException

from orchestrator.tracking import mlflow_client
from orchestrator.tracking.mlflow_client import RetryingMlflowClient


def test_retrying_client_backs_off_and_logs_once_during_an_outage(monkeypatch, caplog):
    delays = []
    monkeypatch.setattr(time, "sleep", delays.append)
    monkeypatch.setattr(mlflow_client.logger, "handlers", [caplog.handler])
    monkeypatch.setattr(mlflow_client.logger, "propagate", False)
    outage = MlflowException("request failed")
    outage.__context__ = ConnectionError()
    client = Mock(tracking_uri="URI", get_run=Mock(side_effect=[outage] * 7 + ["run"]))
    assert RetryingMlflowClient(client).get_run(run_id="id") == "run"
    assert delays == [1, 2, 4, 8, 16, 30, 30]
    assert caplog.messages == ["The tracking server URI does not answer. Waiting for it."]


def test_retrying_client_raises_an_error_that_the_server_returns():
    client = Mock(get_run=Mock(side_effect=MlflowException("not found")))
    with pytest.raises(MlflowException, match="not found"):
        RetryingMlflowClient(client).get_run("id")
    client.get_run.assert_called_once_with("id")
