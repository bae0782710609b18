cases:
  - request: Compare these two periods and explain the decline.
  - request: "Report the trend in orders: 200 in January, 220 in February, 250 in March."
    says: ["250", "200"]
  - request: Can we tag and publish the release today?
    triggers: false
