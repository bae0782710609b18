# Try it: shoal submit --batch tickets.csv --to triage
name: support
description: Answers a small shop's support tickets.

models:
  default: local

agents:
  classifier:
    description: Labels a ticket.
    instructions: |
      Label the ticket with its order number (null if it has none) and its desk:
      - refunds: the customer wants money back.
      - tracking: the customer asks where an order is.
      - help: any other question.
  refunds:
    description: Refunds orders.
    instructions: Call refund once. Then tell the customer in plain words whether it was paid.
    tools: ["shop:refund"]
    approve: ["shop:refund"]   # a person confirms each call
  tracking:
    description: Says where an order is.
    instructions: Call track, then tell the customer the result in one sentence.
    tools: ["shop:track"]
    repeatable: ["shop:track"]   # it only reads, so it may run again after a crash
  help:
    description: Answers other questions.
    instructions: |
      Answer the customer in one sentence, from these facts alone.
      We ship to Europe and Canada. Mugs are dishwasher safe.
      To refund or track an order, we need its number.
  clerk:
    description: Puts a ticket's label and reply in one record.
    run: shop:record

workflows:
  triage:
    description: Labels a ticket, and has the right desk answer it.
    steps:
      label:
        agent: classifier
        output:
          type: object
          properties:
            order: {type: [string, "null"], pattern: "^A[0-9]{3}$"}
            desk: {enum: [refunds, tracking, help]}
          required: [order, desk]
        # A label that breaks a rule goes back to the classifier.
        check:
          - output.order is none or output.order in text
          - shop:suits_its_desk

      # One of these runs, and the others yield null.
      refunds:
        agent: refunds
        needs: [label]
        if: needs.label.desk == 'refunds'
        check: ["shop:is_prose"]
      tracking:
        agent: tracking
        needs: [label]
        if: needs.label.desk == 'tracking'
        check: ["shop:is_prose"]
      help:
        agent: help
        needs: [label]
        if: needs.label.desk == 'help'

      record: {agent: clerk, needs: [label, refunds, tracking, help]}
