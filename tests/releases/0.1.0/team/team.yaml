# The team whose jobs are in ../store.sql. It is part of that record, so it never changes.
name: archive
planning: {match: words}
models:
  default: {use: "openai:test", base_url: "${MODEL_URL}", max_tokens: 200}
agents:
  porter:
    description: Runs the function that its text names.
    run: steps:dispatch
    tools: ["steps:refund", "steps:weigh", files.*, notes.*]
    approve: ["steps:refund"]
    repeatable: [look]
    delegates: [porter]
  clerk:
    description: Weighs parcels.
    tools: ["steps:weigh", files.*]
workflows:
  route:
    description: A side effect, three items, and another side effect.
    steps:
      before: {agent: porter, task: stamp before}
      items: {agent: porter, each: "{{ input }}", task: "{{ item }}", needs: [before]}
      after: {agent: porter, task: gather, needs: [items]}
