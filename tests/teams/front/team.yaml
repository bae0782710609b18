# Passes work to the `back` team, which is served on a cluster of its own.
name: front
planning: {match: words}
agents:
  office: {url: "${BACK_URL}", token: test-token}
workflows:
  relay:
    description: Asks the back office.
    steps:
      ask: {agent: office}
