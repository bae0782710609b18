name: scaling
agents:
  one: {description: Naps., run: "steps:nap", replicas: {slots: "${SLOTS}", min: 1}}
  four: {description: Naps., run: "steps:nap", replicas: {slots: "${SLOTS}", min: 4}}
  elastic: {description: Naps., run: "steps:nap", replicas: {slots: "${SLOTS}", max: 2, idle: 5s}}
