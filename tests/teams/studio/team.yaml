name: studio
models:
  default: {use: "openai:test", base_url: "${MODEL_URL}", max_tokens: 300}
  small: {use: "openai:small", base_url: "${SMALL_MODEL_URL}", context: 8000, max_tokens: 300}
planning: {match: words, approve: "${CONFIRM:-false}", max_steps: 4, replans: 1}
agents:
  writer:
    description: Composes poems, sonnets and limericks.
    instructions: You are the writer.
  clerk:
    description: Does arithmetic.
    when: "input.urgent"
    run: desk:clerk
    tools: [files.*, notes.*]
    writes: [reports]
    replicas: {slots: 2}
  spare:
    description: Does arithmetic.
    run: desk:spare
  deep:
    description: Works long.
    instructions: You are deep.
    model: small
    tools: [files.*, todo, ask, "desk:page", "desk:publish"]
    approve: ["desk:publish"]
    delegates: [deep, clerk]
    skills: [file-summary]
    max_turns: 500
    hooks: {before_model: "desk:before_model", after_model: "desk:after_model", before_tool: "desk:before_tool", after_tool: "desk:after_tool"}
workflows:
  shaped:
    description: Rates wine.
    steps:
      rate:
        agent: writer
        output: {type: object, properties: {stars: {type: integer}}, required: [stars]}
        check: ["output.stars <= 5", "desk:not_thirteen"]
  mended:
    description: Mends drafts.
    steps:
      only: {agent: clerk, task: mend, check: ["output == 'mended'"]}
  reviewed:
    description: Reviews drafts.
    steps:
      draft: {agent: writer, review: deep}
  voted:
    description: Votes.
    steps:
      only: {agent: clerk, compete: {against: [spare, writer]}}
  surest:
    description: Bets.
    steps:
      only:
        agent: writer
        output: {$ref: "#/$defs/word", $defs: {word: {type: string}}}
        compete: {against: [deep], pick: confidence}
  judged:
    description: Judges.
    steps:
      only: {agent: clerk, compete: {against: [deep], judge: writer}}
  cached:
    description: Caches.
    steps:
      only: {agent: writer, cache: 1h}
  filed:
    description: Files.
    steps:
      only: {agent: clerk, cache: 1h}
  proofread:
    description: Proofreads.
    steps:
      sum: {agent: clerk, task: add 1 2}
      pages: {agent: writer, needs: [sum], each: [preface], review: deep}
