# Every setting that bears on durability, authentication and budgets is at its default.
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
workflows:
  diamond:
    description: One step, then four, then one.
    steps:
      top: {agent: step}
      a: {agent: step, needs: [top]}
      b: {agent: step, needs: [top]}
      c: {agent: step, needs: [top]}
      d: {agent: step, needs: [top]}
      bottom: {agent: step, needs: [a, b, c, d]}
