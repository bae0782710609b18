# Try it: shoal run . "How many lamps are in stock? If fewer than 10, order 20."
name: stockroom
description: Keeps a small shop's shelves full.

models:
  default: local

agents:
  buyer:
    description: Checks the stock of a product and orders more.
    run: buyer:buy
    tools: ["stockroom:count_stock", "stockroom:place_order"]
    repeatable: ["stockroom:count_stock"]   # it only reads, so it may run again after a crash
