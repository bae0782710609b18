cases:
  - request: Is version 2.3 ready to ship?
  - request: "Go or no-go for this release? The changelog is done, but two tests fail."
    says: [no-go]
  - request: Turn these meeting notes into requirements.
    triggers: false
