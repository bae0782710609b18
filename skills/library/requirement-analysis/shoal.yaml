cases:
  - request: Turn this brief into requirements with acceptance criteria.
  - request: "Write requirements for this vague feature request: search should be fast."
    says: [question]
  - request: How did weekly sales change over time?
    triggers: false
