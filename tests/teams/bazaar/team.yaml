# More offerings than a small model is shown at once.
name: bazaar
models:
  default: {use: "openai:test", base_url: "${MODEL_URL}", max_tokens: 300}
planning: {match: words, coach: true}
agents:
  stall: {description: Internal., run: "stalls:echo"}
workflows:
  baker: {description: "Bakes bread, rolls and cakes.", steps: {only: {agent: stall, task: baker}}}
  cobbler: {description: "Mends shoes, boots and heels.", steps: {only: {agent: stall, task: cobbler}}}
  florist: {description: "Sells tulips and roses.", steps: {only: {agent: stall, task: florist}}}
  plumber: {description: "Fixes taps, pipes and drains.", steps: {only: {agent: stall, task: plumber}}}
  tailor: {description: "Sews suits and trousers.", steps: {only: {agent: stall, task: tailor}}}
  vet: {description: "Treats cats and dogs.", steps: {only: {agent: stall, task: vet}}}
