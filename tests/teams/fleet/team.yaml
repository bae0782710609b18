# The team that tests deploy. LEDGER is a folder that every host can write: the outside world.
name: fleet
planning: {match: words}
mcpServers:
  vault:
    command: python
    args: ["${workspaceFolder}/vault_server.py"]
    env: {SECRET: "${FLEET_SECRET}", LEDGER: "${LEDGER}"}
skills: [skills]
agents:
  mover:
    description: Has a side effect, waits for a gate, and has another.
    run: moves:move
    replicas: {min: "${MOVERS:-1}", slots: 20}
    resources: {cpu: 1}
  scout:
    description: Says what it finds around it.
    run: moves:look
    tools: [vault.*]
    replicas: {min: 0}
    resources: {custom: {scanner: 1}}
workflows:
  haul:
    description: Moves each of the input's items.
    steps:
      items: {agent: mover, each: "{{ input.items }}", task: "{{ item }}"}
