# Try it: shoal run . "Explain a durable queue in two sentences."
name: starter

# `local` is a small model that runs on this machine with no key. Its first use downloads 6.2 GB.
# Others: local:FILE.gguf, openai:NAME, anthropic:NAME.
models:
  default: local

agents:
  assistant:
    # What callers and other agents see.
    description: Answers general questions.
    # What the model is told.
    instructions: Answer briefly. If you do not know, say so.
    # An agent has no tools until you list them. This grants `search` from tools.py, in this folder:
    # tools: [tools:search]
