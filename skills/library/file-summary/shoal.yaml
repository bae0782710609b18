cases:
  - request: What are the main points of this document?
  - request: "Summarise this file: The board met on 4 May. Mei owns the move, budgeted at 48,200 euros."
    says: ["48,200", Mei]
  - request: Review this source file for security holes before we merge it.
    triggers: false
