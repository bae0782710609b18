cases:
  - request: Review this pull request before we merge it.
  - request: "Review this code for bugs: def mean(xs): return sum(xs) / len(xs)"
    says: [empty]
  - request: Write a test plan with test cases for the login form.
    triggers: false
