# The team that the manual's examples speak of. The tests write steps.py from its Python blocks.
models:
  default: {use: "openai:test", base_url: "${MODEL_URL}"}
mcpServers:
  orders: {command: python, args: [orders_server.py]}
agents:
  analyst:
    description: Answers questions about orders.
    tools: [orders.*, steps:convert]
    approve: [orders.refund]
  cleaner:
    description: Archives a week's orders.
    run: steps:clean
    tools: [orders.list]
    delegates: [analyst]
  triage:
    description: Sorts tickets.
  publisher:
    description: Chooses its own A2A parts.
    run: steps:publish
workflows:
  weekly:
    description: Writes the weekly order report.
    steps:
      report: {agent: analyst}
