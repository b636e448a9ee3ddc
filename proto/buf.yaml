version: v2
lint:
  use:
    - STANDARD
    - COMMENTS
  except:
    # The services are named for what they are: ProbePlanner, RevisionState, BackendTracker.
    - SERVICE_SUFFIX
breaking:
  use:
    - FILE
