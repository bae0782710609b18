scripts:
  total:
    run: scripts/total.py
    description: Sums a file.
    input: {type: object, properties: {path: {type: string}}, required: [path]}
    output: {type: object, properties: {total: {type: integer}}, required: [total]}
cases:
  - request: Add up this ledger.
  - script: total
    input: {path: a.txt}
    files: {a.txt: "1 2"}
    output: {total: 3}
