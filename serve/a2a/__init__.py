"""The A2A server: the team, and each agent and workflow, on JSON-RPC and HTTP+JSON."""

import os

# The SDK reads this when it is imported. Its spans repeat the job's own, at a third more CPU.
os.environ.setdefault("OTEL_INSTRUMENTATION_A2A_SDK_ENABLED", "false")
