# A second version of the shop's `script` agent, for `shoal eval` to try.
name: rival
planning: {match: words}
agents:
  script: {description: Repeats its text or charges., run: "tricks:act"}
