# Try it: shoal run . "Write a Python function median(numbers)" --to build --out out
name: software
description: Turns a request into a small, tested Python module.

models:
  default: local

agents:
  analyst:
    description: Finds out what is wanted, and writes the requirements.
    instructions: You write requirements for a Python function. Be brief, and write no code.
    tools: [ask]
    skills: [requirement-analysis]
  coder:
    description: Writes and fixes solution.py, and reviews tests.
    instructions: You are a Python programmer. Be brief, and use only the standard library.
    skills: [code-review]
  tester:
    description: Writes test_solution.py, and reviews code.
    instructions: You are a Python tester. Be brief, and test only what is required.
    skills: [test-design, code-review]
  runner:
    description: Runs the tests in the sandbox, and has the coder fix what fails.
    run: runner:test_and_fix
    tools: [files.write, execute]
    delegates: [coder]
  releaser:
    description: Decides whether the work can be released.
    instructions: You write short release reports. Use only the evidence that you are given.
    skills: [release-check]

workflows:
  build:
    description: Clarifies a request, then writes, reviews and tests the code.
    steps:
      requirements:
        agent: analyst
        task: |
          Request: {{ text }}
          Call ask with a question about an input that the request leaves unclear.
          Then give the function's signature and at most four requirements.

      # The two branches run in parallel. The analyst confirms that each has understood.
      code_plan:
        agent: coder
        needs: [requirements]
        task: &restate |
          {{ needs.requirements }}

          Say in two sentences what this function must do. Write no code.
        review: analyst
      test_plan:
        agent: tester
        needs: [requirements]
        task: *restate
        review: analyst

      # Each reviews the other's work. A reviewer sees the task, so the task quotes the requirements.
      code:
        agent: coder
        needs: [requirements, code_plan]
        task: |
          {{ needs.requirements }}

          Write solution.py. Answer with one Python code block.
        review: tester
      tests:
        agent: tester
        needs: [requirements, test_plan]
        task: |
          {{ needs.requirements }}

          Write test_solution.py: four short unittest tests that import the function from solution.
          Answer with one Python code block.
        check: ["'from solution import' in output"]
        review: coder

      test_run:
        agent: runner
        needs: [requirements, code, tests]
      report:
        agent: releaser
        needs: [test_run]
        task: Write a three-line release report on this test run. Start with "go" or "no-go".
        check: ["needs.test_run.passed or 'no-go' in output | lower"]
