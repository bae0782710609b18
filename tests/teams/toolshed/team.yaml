name: toolshed
description: Agents with MCP servers of every kind.
planning: {match: words}
limits: {retries: 4}
models:
  default: {use: "openai:test", base_url: "${MODEL_URL}", max_tokens: 200, context: 32000}
mcpServers:
  workshop: {command: python, args: ["${SERVERS}/workshop.py"]}
  web: {url: "${WEB_URL}", headers: {Authorization: Bearer token-of-the-web}}
  puppet: {command: python, args: ["${SERVERS}/puppet.py"]}
  crowd: {command: python, args: ["${SERVERS}/puppet.py", 500]}
  own: {command: python, args: ["${SERVERS}/veteran.py", "2025-06-18"], replicate: true}
  hung: {command: sleep, args: [600], timeouts: {connect: 1}, replicate: true}
  shelved: {command: python, disabled: true}
  filesystem: {command: "${NODE_BIN}/mcp-server-filesystem", args: [.]}
  everything: {command: "${NODE_BIN}/mcp-server-everything"}
  memory: {command: "${NODE_BIN}/mcp-server-memory", env: {MEMORY_FILE_PATH: "${MEMORY}"}}
  git: {command: mcp-server-git}
  time: {command: mcp-server-time}
agents:
  hand:
    description: Calls the tool that its text names.
    run: steps:call
    tools: [workshop.*, web.*, puppet.*, own.*, hung.*, shelved.*, everything.*, "steps:customer"]
    approve: [web.echo, web.price]
    reads: ["workshop.notes://day/", "workshop.prompt:review"]
    redact: [ssn]
    replicas: {max: 1}
  clerk:
    description: Carries its tools.
    tools: [puppet.*, workshop.book, workshop.mixed, web.add, own.pid, ask]
    reads: ["workshop.notes://day/"]
    redact: [ssn]
  seeker:
    description: Searches for its tools.
    tools: [crowd.*, filesystem.*, everything.*, memory.*, git.*, time.*, ask]
  stranded:
    description: Needs a server that never starts.
    tools: [hung.*]
workflows:
  sums:
    description: Adds two numbers, and doubles the sum.
    input:
      type: object
      properties: {a: {$ref: "#/$defs/term"}, b: {$ref: "#/$defs/term"}}
      $defs: {term: {type: integer}}
    steps:
      add: {agent: hand, task: workshop.add}
      double: {agent: hand, task: "double {{ needs.add }}", needs: [add]}
