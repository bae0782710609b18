# Agents that come and go.
name: tide
planning: {match: words}
limits: {lease: 2m}   # so that a starved test machine moves no task
agents:
  surge:
    description: Has a side effect, waits for a gate, and has another.
    run: waves:ride
    repeatable: [look]
    replicas: {min: 0, max: 3, slots: 2, idle: 2s}
  shore:
    description: The same, always there.
    run: waves:ride
    repeatable: [look]
  wreck:
    description: Its module cannot be imported in a replica.
    run: wreck:sail
    replicas: {min: 0}
workflows:
  crossing:
    description: One, then the other.
    steps:
      out: {agent: shore}
      back: {agent: surge, needs: [out], task: "{{ text }}-back"}
