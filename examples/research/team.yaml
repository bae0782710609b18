# Try it: shoal run . "Why was the ferry late in March, and what will the fix cost?" --to research
name: research
description: Answers a question from a folder of documents, with citations.

models:
  default: local

mcpServers:
  # The official filesystem server, which reaches only the folder that it is given.
  library:
    command: npx
    args: [-y, "@modelcontextprotocol/server-filesystem@2026.8.31", documents]

agents:
  librarian:
    description: Lists the documents.
    run: desk:list_documents
    tools: [library.list_directory]
  planner:
    description: Chooses the documents to read.
    instructions: You plan research. List every document that may help with any part of the question.
  reader:
    description: Reads one document, and puts its notes on the blackboard.
    run: desk:take_notes
    tools: [library.read_text_file, files.write]
    writes: [notes]
  editor:
    description: Combines the notes into an answer with citations.
    run: desk:write_answer
    tools: [files.list, files.read]

workflows:
  research:
    description: Answers a question from the documents.
    steps:
      documents:
        agent: librarian
      plan:
        agent: planner
        needs: [documents]
        output:
          type: object
          properties:
            read: {type: array, items: {type: string}, minItems: 1}
          required: [read]
        # A plan that names a missing document goes back to the planner.
        check: ["output.read | reject('in', needs.documents) | list == []"]
      # The plan decides how wide this fans out.
      notes:
        agent: reader
        needs: [plan]
        each: needs.plan.read | unique | list
      answer:
        agent: editor
        needs: [notes]
