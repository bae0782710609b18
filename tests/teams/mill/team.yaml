# A team with tight quotas. Each model has a server of its own.
name: mill
planning: {match: words}
models:
  default:
    use: openai:test
    base_url: ${DEFAULT_URL}
    max_tokens: 100
    limits: {concurrent: 20}
    price: &price {input: 10, output: 30}
  by-request:
    use: openai:test
    base_url: ${BY_REQUEST_URL}
    max_tokens: 100
    limits: {requests_per_minute: 200, tokens_per_minute: 100000}
    price: *price
  by-token:
    use: openai:test
    base_url: ${BY_TOKEN_URL}
    max_tokens: 100
    limits: {requests_per_minute: 1000, tokens_per_minute: 40000}
    price: *price
  shaky: {use: "openai:test", base_url: "${SHAKY_URL}", price: *price, fallback: default}
  brittle: {use: "openai:test", base_url: "${BRITTLE_URL}", price: *price}
agents:
  spinner:
    description: Runs the function of shifts.py that its text names.
    run: shifts:dispatch
    delegates: [spinner]
    replicas: {min: 2}
  weaver:
    description: Meets its model's limit on requests.
    model: by-request
    tools: ["shifts:measure"]
    replicas: {min: 2}
  dyer:
    description: Meets its model's limit on tokens.
    model: by-token
    tools: ["shifts:measure"]
  apprentice:
    description: Has a quota of its own.
    run: shifts:dispatch
    quota: {concurrent: 2, tasks_per_minute: 5, tokens_per_task: 1000}
  carder:
    description: Its model has a fallback.
    run: shifts:dispatch
    model: shaky
  fuller:
    description: It has a fallback itself.
    run: shifts:dispatch
    model: brittle
    fallback: spinner
workflows:
  crowd:
    description: A hundred weavers and a hundred dyers.
    steps:
      weave: {agent: weaver, each: "{{ input }}"}
      dye: {agent: dyer, each: "{{ input }}"}
limits: {jobs: 5, queue: 2}
