"""Disables the network requests that Ray, MLflow and Hugging Face Hub make by default."""

import os
import secrets
import site
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

TELEMETRY_OPT_OUTS = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_USAGE_STATS_REPORT_URL": "disabled",
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_MODEL_CATALOG_URI": "",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "DO_NOT_TRACK": "1",
}


def disable_telemetry() -> None:
    os.environ.update(TELEMETRY_OPT_OUTS)


def confine_ray_to_loopback() -> None:
    """Configure a loopback-only, authenticated Ray. Call this before importing Ray."""
    os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"
    # Other users of the machine can reach loopback too.
    os.environ["RAY_AUTH_MODE"] = "token"
    os.environ.setdefault("RAY_AUTH_TOKEN", secrets.token_hex(32))


@contextmanager
def override_ray_home(home: Path) -> Iterator[None]:
    """Set `HOME` to `home`, with an empty cluster file, for processes started in this block.

    Without that file, Ray queries the cloud metadata addresses even if telemetry is disabled.
    """
    home.mkdir(parents=True, exist_ok=True)
    (home / "ray_bootstrap_config.yaml").write_text("{}\n")
    original_home = Path.home()
    os.environ.setdefault("PYTHONUSERBASE", site.getuserbase())
    os.environ["HOME"] = str(home)
    try:
        yield
    finally:
        os.environ["HOME"] = str(original_home)
