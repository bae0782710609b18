# Agents that come and go.
name: tide
planning: {match: words}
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
workflows:
  crossing:
    description: One, then the other.
    steps:
      out: {agent: shore}
      back: {agent: surge, needs: [out], task: "{{ text }}-back"}
