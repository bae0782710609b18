# Try it: shoal run . "Write a Python function median(numbers)" --to build --out out
name: software
description: Turns a request into a small, tested Python module.

models:
  default: local

agents:
  interviewer:
    description: Asks the caller what a request leaves open.
    instructions: You find out what is wanted of a Python function. Be brief, and write no code.
    tools: [ask]
    skills: [requirement-analysis]
  analyst:
    description: Writes the requirements, and confirms that others have understood them.
    instructions: You write requirements for a Python function. Be brief, and write no code.
  # With a larger model, add `skills: [code-review, test-design]` to these two.
  coder:
    description: Writes and fixes solution.py, and reviews tests.
    instructions: You are a Python programmer. Be brief, and use only the standard library.
  tester:
    description: Writes test_solution.py, and reviews code.
    instructions: You are a Python tester. Be brief, and test only what is required.
  runner:
    description: Runs the tests in the sandbox, and has the coder fix what fails.
    run: runner:test_and_fix
    tools: [files.write, execute]
    delegates: [coder]
  releaser:
    description: Decides whether the work can be released.
    instructions: You write short release reports. Use only the evidence that you are given.
    # With a larger model, add `skills: [release-check]`.

workflows:
  build:
    description: Clarifies a request, then writes, reviews and tests the code.
    steps:
      interview:
        agent: interviewer
        task: |
          Request: {{ text }}
          Call ask with a question about an input that the request leaves unclear.
          Then tell me the answer in plain words.
      requirements:
        agent: analyst
        needs: [interview]
        task: |
          Request: {{ text }}
          Give the function's signature and at most four short requirements.

      # The two branches run in parallel. First the analyst confirms that each has understood.
      code_plan: &restate
        agent: coder
        needs: [requirements]
        task: Say in two sentences what the required function must do. Write no code.
        review: analyst
      test_plan: {<<: *restate, agent: tester}

      # Then each reviews the other's work.
      code:
        agent: coder
        needs: [requirements, code_plan]
        task: Write solution.py with the required function. Answer with one Python code block.
        review: tester
      tests:
        agent: tester
        needs: [requirements, test_plan]
        task: |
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
        task: |
          Write a release report on this test run, in three lines of plain words.
          Start with "Go" if the tests passed, and with "No-go" if not.
        check:
          - "'No-go' in output or (needs.test_run.passed and 'Go' in output)"
