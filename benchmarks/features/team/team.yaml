# Durability, authentication and budgets are at their defaults.
name: features
mcpServers:
  mirror: {command: python, args: [mirror_server.py]}
agents:
  echo:
    description: Gives its text back.
    run: chores:echo
  worker:
    description: Does the chore that its text names.
    run: chores:work
    tools: [mirror.*, "chores:confirm", files.*]
    approve: ["chores:confirm"]
    delegates: [echo]
    replicas: {slots: 5000}
limits: {jobs: 5000}
