# A team for the A2A tests that need settings of their own. The A2A TCK can drive `clerk`.
name: desk
planning: {match: words}
http:
  allow_private: [127.0.0.1/32]
  deduplicate: ${DEDUPLICATE:-true}
agents:
  clerk:
    description: Does what its message's id or text names.
    run: clerk:serve
    tools: [files.read, files.write]
