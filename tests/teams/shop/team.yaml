# The team that most tests share.
name: shop
description: A shop for tests.
models:
  default: {use: "openai:test", base_url: "${MODEL_URL}", max_tokens: 200}
  claude: {use: "anthropic:test", base_url: "${ANTHROPIC_URL}", max_tokens: 200}
mcpServers:
  till: {command: python, args: [till_server.py]}
skills: [skills]
agents:
  script:
    description: Runs the function of cases.py that its text names.
    run: cases:dispatch
    tools: [till.*, "cases:convert", "cases:glance"]
    approve: [till.refund]
    repeatable: [look, "cases:convert"]
    read_only: ["cases:glance"]
    delegates: [script, deputy, assistant, diamond]
  deputy:
    description: The same, with a single slot.
    run: cases:dispatch
    delegates: [script, deputy]
    replicas: {slots: 1}
  blocking:
    description: Blocks its thread until a gate opens.
    run: cases:block
    input: {type: object, required: [gate]}
  assistant:
    description: Answers questions about the shop.
    instructions: Look numbers up.
    tools: [till.total, till.charge, till.refund, till.count, "cases:convert"]
    approve: [till.refund]
    skills: [pricing]
    delegates: [script, assistant]
    max_turns: 12
  claude:
    description: The same, on the other provider.
    model: claude
    tools: [till.total, till.count]
workflows:
  diamond:
    description: One, then two, then one.
    steps:
      top: {agent: script, task: envelope}
      left: {agent: script, task: "say left of {{ input.word }}", needs: [top]}
      right: {agent: script, task: "say right", needs: [top]}
      bottom: {agent: script, task: envelope, needs: [left, right]}
  spread:
    description: Runs each of the input's items, then gathers them.
    steps:
      items: {agent: script, each: "{{ input.items }}", task: "{{ item }}"}
      aside: {agent: script, task: "charge aside"}
      gather: {agent: script, task: envelope, needs: [items]}
  nested:
    description: A workflow as a step, and a branch.
    steps:
      inner: {agent: diamond}
      extra: {agent: script, task: say extra, if: "{{ input.extra }}"}
      last: {agent: script, task: envelope, needs: [inner, extra]}
  uneven:
    description: A slow step beside a quick chain.
    steps:
      slow: {agent: blocking}
      quick: {agent: script, task: say quick}
      after: {agent: script, task: say after, needs: [quick]}
  saga:
    description: Two side effects that are undone if the last step fails.
    steps:
      flight: {agent: script, task: charge flight, on_failure: deputy}
      hotel: {agent: script, task: charge hotel, needs: [flight], on_failure: deputy}
      confirm: {agent: script, needs: [hotel]}
  twice:
    description: Two side effects in a row.
    steps:
      first: {agent: script, task: charge first}
      second: {agent: script, task: charge second, needs: [first]}
