"""The only code that imports Ray or Optuna."""

import os

# Ray reads these once, as it is imported. docs/architecture.md says what each one stops.
os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
os.environ.setdefault("RAY_USAGE_STATS_REPORT_URL", "")
os.environ.setdefault("RAY_TRAIN_HEALTH_CHECK_INTERVAL_S", "0.1")  # a report waits for the next check
os.environ.setdefault("RAY_TRAIN_ENABLE_STATE_TRACKING", "1")  # lists the run in the dashboard
os.environ.setdefault("RAY_TRAIN_WORKER_GROUP_START_TIMEOUT_S", "15")  # then it counts the nodes again
os.environ.setdefault("RAY_TRAIN_ENABLE_PREEMPTION_WATCHER", "0")
os.environ.setdefault("RAY_GRACEFUL_SHUTDOWN_DRAIN_TIMEOUT_S", "0")


def cluster_is_configured() -> bool:
    """Whether the user named a Ray cluster. Ray does so itself for a submitted job."""
    return bool(os.environ.get("RAY_ADDRESS"))


if not cluster_is_configured():
    os.environ.setdefault("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")  # on Linux too: listen on loopback only
