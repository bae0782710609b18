# Durability, authentication and budgets are at their defaults.
name: bench
models:
  default: {use: "openai:bench", base_url: "${MODEL_URL}", max_tokens: 256}
agents:
  step:
    description: Passes its payload on.
    run: steps:step
  looper:
    description: Calls a tool some number of times, then answers.
    instructions: Use the tool.
    tools: ["steps:lookup"]
    max_turns: 200
    replicas: {slots: 5000}
  stuck:
    description: Starts one task a minute, so that its jobs keep their places.
    run: steps:step
    quota: {tasks_per_minute: 1}
    replicas: {min: 0}
limits: {jobs: "${JOBS:-5000}"}
# The workflows are added by benchmarks/graphs.py.
