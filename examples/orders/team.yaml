# Try it: shoal run . "Count last week's orders and write a trend report" --to weekly
name: orders
description: Reports on a small shop's orders.

models:
  default: local

mcpServers:
  orders: {command: python, args: [orders_server.py]}

skills: [skills]

agents:
  volume-analyst:
    description: Counts last week's orders and compares them with the week before.
    instructions: Look the figures up; never guess. Answer in one sentence, with every figure.
    tools: [orders.weekly_totals]
  product-analyst:
    description: Finds the products whose orders rose and fell the most last week.
    instructions: Look the figures up; never guess. Answer in one sentence, with every figure.
    tools: [orders.product_movers]
  writer:
    description: Writes a trend report from the analysts' findings.
    instructions: You write short reports. Use only the figures that you are given.
    skills: [trend-report]

workflows:
  weekly:
    description: Counts last week's orders and writes a trend report.
    steps:
      # Neither of these needs the other, so they run in parallel.
      volume:
        agent: volume-analyst
        task: How many orders came last week, compared with the week before?
      products:
        agent: product-analyst
        task: Which products rose and fell the most last week?
      # A step is shown the results of the steps that it needs.
      report:
        agent: writer
        needs: [volume, products]
        task: Call load_skill with the name trend-report, then report on these results.
