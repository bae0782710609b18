# Served twice, each copy the other's peer.
name: federation
models:
  default: {use: "openai:test", base_url: "${MODEL_URL}", max_tokens: 200}
planning: {match: words}
limits: {retries: 12}
peers:
  other: {url: "${PEER_URL}", token: test-token}
agents:
  script:
    description: Runs a function of cases.py.
    run: cases:dispatch
    tools: ["cases:refund"]
    approve: ["cases:refund"]
    delegates: [legal, other/script]
  assistant:
    description: Hands questions on.
    delegates: [other/script]
    replicas: {min: 0}
  legal:
    url: ${OUTSIDER_URL}
    token: ${OUTSIDER_TOKEN}
workflows:
  pair:
    description: Two remote steps side by side.
    steps:
      one: {agent: legal, task: "wait {{ input.one }}"}
      two: {agent: legal, task: "wait {{ input.two }}"}
  shared:
    description: A job that both clusters work on.
    steps:
      here: {agent: script, task: "charge {{ input.tag }} here"}
      there: {agent: other/script, task: "slow_charge {{ input.tag }}", needs: [here]}
      back: {agent: script, task: "charge {{ input.tag }} back", needs: [there]}
