# A team to be killed, frozen and starved of disk.
name: depot
planning: {match: words}
models:
  default: {use: "openai:test", base_url: "${MODEL_URL}", max_tokens: 200}
agents:
  porter:
    description: Runs the function of chores.py that its text names.
    run: chores:dispatch
    tools: ["chores:refund"]
    approve: ["chores:refund"]
    repeatable: [look]
    delegates: [porter]
  clerk:
    description: Weighs parcels, one a turn.
    tools: ["chores:weigh"]
    repeatable: ["chores:weigh"]
    max_turns: 500
  reserve:
    description: The same as the porter, started only when it is needed.
    run: chores:dispatch
    replicas: {min: 0}
workflows:
  route:
    description: A side effect, the job's own text, and another side effect.
    steps:
      before: {agent: porter, task: stamp before}
      middle: {agent: porter, needs: [before]}
      after: {agent: porter, task: stamp after, needs: [middle]}
  haul:
    description: Runs each of the input's items.
    steps:
      items: {agent: porter, each: "{{ input }}", task: "{{ item }}"}
limits: {lease: 4s, tokens_per_job: 20000000}
