"""Plans, runs, tunes, tracks and reports sweeps."""

from orchestrator.telemetry import disable_telemetry

# The libraries read these environment variables on import, so this must run before any of them.
disable_telemetry()
