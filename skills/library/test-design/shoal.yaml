cases:
  - request: Which regression test should cover this fix?
  - request: Design test cases for a field that accepts whole numbers from 1 to 100.
    says: ["101"]
  - request: Summarise the main points of this log file.
    triggers: false
