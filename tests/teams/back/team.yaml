name: back
planning: {match: words}
models:
  default: {use: "openai:test", base_url: "${MODEL_URL}", max_tokens: 200}
mcpServers:
  stock:
    command: python
    args: [stock_server.py]
    env: {OTEL_EXPORTER_OTLP_ENDPOINT: "${OTEL_EXPORTER_OTLP_ENDPOINT}"}
agents:
  clerk:
    description: Counts stock.
    tools: [stock.count, "chatter:mutter"]
