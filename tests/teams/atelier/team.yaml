# Skills and the sandbox.
name: atelier
models:
  default: {use: "openai:test", base_url: "${MODEL_URL}", max_tokens: 200}
planning: {match: words}
skills: [skills]
agents:
  plain:
    description: Has one skill.
    instructions: Quote prices.
    skills: [pricing]
  finder:
    description: Has a core skill, and may find others.
    skills: [ledger, "shoal/*", "bulk/*", "acme/*", "atelier/p*"]
    tools: [lesson]
  hand:
    description: Makes the calls in its input.
    run: steps:make_calls
    tools: [execute, files.*, lesson]
    writes: [out, notes.txt]
    skills: ["*"]
    delegates: [hand]
    hooks: {after_tool: "steps:die_once"}
  bare:
    description: The same, on a machine without bubblewrap.
    run: steps:make_calls_without_bubblewrap
    tools: [execute]
    repeatable: [execute]
    replicas: {min: 0}
