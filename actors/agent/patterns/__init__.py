"""Step patterns. Each wraps the agent's way of drafting an output, inside the same task."""

from shoal.actors.agent.patterns import cache, compete, review, standards
from shoal.actors.agent.run import Draft, Run


def with_patterns(run: Run, draft: Draft) -> Draft:
    if run.envelope.step or run.envelope.output:
        for pattern in (compete, standards, review, cache):  # innermost first
            draft = pattern.wrap(run, draft)
    return draft
