"""Step patterns. Each wraps the agent's way of drafting an output, inside the same task.

Each module here has `wrap(run, draft)` and a `LAYER`; the lowest lies nearest the agent.
"""

import pkgutil
from importlib import import_module

from shoal.actors.agent.run import Draft, Run

_PATTERNS = sorted(
    (import_module(f"{__name__}.{it.name}") for it in pkgutil.iter_modules(__path__)),
    key=lambda pattern: pattern.LAYER,
)


def with_patterns(run: Run, draft: Draft) -> Draft:
    if run.envelope.step or run.envelope.output:
        for pattern in _PATTERNS:
            draft = pattern.wrap(run, draft)
    return draft
