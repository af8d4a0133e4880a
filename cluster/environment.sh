# Sourced on every node, before Ray starts and in each shell.
export PATH="$HOME/shotsweep/.venv/bin:$PATH"
export RAY_AUTH_MODE=token
export RAY_USAGE_STATS_ENABLED=0 RAY_USAGE_STATS_REPORT_URL=disabled
export MLFLOW_DISABLE_TELEMETRY=true MLFLOW_MODEL_CATALOG_URI=
export HF_HUB_DISABLE_TELEMETRY=1 DO_NOT_TRACK=1
# The newer autoscaler can leave listed machines out without a word.
export RAY_enable_autoscaler_v2=0
