# Try it: shoal submit --batch tickets.csv --to triage
name: support
description: Answers a small shop's support tickets.

models:
  default: local

agents:
  classifier:
    description: Labels a ticket.
    instructions: |
      Label the ticket.
      desk: "refunds" if it asks for money back, "shipping" if it asks where an order is, else "help".
      order: the order number in the ticket, or null if it has none.
  refunds:
    description: Refunds orders.
    instructions: Call refund, then tell the customer the result in one sentence.
    tools: ["shop:refund"]
    approve: ["shop:refund"]   # a person confirms each call
  shipping:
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
            desk: {enum: [refunds, shipping, help]}
            order: {type: [string, "null"], pattern: "^A[0-9]{3}$"}
          required: [desk, order]
        # A label that breaks a rule goes back to the classifier.
        check:
          - output.order is none or output.order in text
          - output.order is not none or output.desk == 'help'

      # One of these runs, and the others yield null.
      refunds: {agent: refunds, needs: [label], if: "needs.label.desk == 'refunds'"}
      shipping: {agent: shipping, needs: [label], if: "needs.label.desk == 'shipping'"}
      help: {agent: help, needs: [label], if: "needs.label.desk == 'help'"}

      record: {agent: clerk, needs: [label, refunds, shipping, help]}
