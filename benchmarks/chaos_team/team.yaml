name: chaos
planning: {match: words}
models:
  default: {use: "openai:scripted", base_url: "${MODEL_URL}", max_tokens: 200}
mcpServers:
  bank: {command: python, args: [bank_server.py]}
agents:
  clerk:
    description: Looks an invoice up and pays it.
    tools: [bank.*]
    replicas: {min: 2}
