# `make docs` builds the manual with Zensical, which reads this format.
site_name: casework
site_description: A Python runtime for AI agents and business processes
use_directory_urls: false

theme:
  font: false # or each page would fetch fonts from another host
  features: [content.code.copy, navigation.footer, navigation.indexes, search.highlight]

markdown_extensions:
  - admonition
  - tables
  - toc: { permalink: true }
  - pymdownx.highlight
  - pymdownx.superfences:
      custom_fences:
        - name: mermaid
          class: mermaid
          format: !!python/name:pymdownx.superfences.fence_code_format

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            docstring_style: google
            docstring_section_style: list
            # Keywords that a method takes as **options are described one by one.
            docstring_options: { warn_unknown_params: false, warn_missing_types: false }
            filters: ["!^_"]
            inherited_members: true
            members_order: source
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_if_no_docstring: true
            show_overloads: false
            show_root_heading: true
            show_source: false

nav:
  - index.md
  - Tutorial:
      - tutorial/index.md
      - tutorial/1-first-workflow.md
      - tutorial/2-a-crash.md
      - tutorial/3-an-approval.md
      - tutorial/4-a-test.md
      - tutorial/5-postgresql.md
  - coming-from.md
  - How-to guides:
      - Writing workflows:
          - how-to/start-a-run.md
          - how-to/pay-through-stripe.md
          - how-to/pay-once-for-a-fact.md
          - how-to/call-an-api-safely.md
          - how-to/share-clients-between-calls.md
          - how-to/wait-for-an-event.md
          - how-to/talk-to-a-live-run.md
          - how-to/run-work-side-by-side.md
          - how-to/undo-finished-work.md
          - how-to/test-a-workflow.md
          - how-to/run-on-a-schedule.md
          - how-to/run-a-batch.md
          - how-to/control-concurrency.md
          - how-to/watch-a-long-job.md
          - how-to/keep-a-run-going.md
          - how-to/write-a-graph.md
          - how-to/publish-graphs.md
      - People, cases and personal data:
          - how-to/ask-a-person.md
          - how-to/require-approval.md
          - how-to/use-the-console.md
          - how-to/track-cases-and-deadlines.md
          - how-to/import-an-event-log.md
          - how-to/erase-a-persons-data.md
          - how-to/encrypt-content.md
      - Agents:
          - how-to/make-an-agent-durable.md
          - how-to/limit-a-run.md
          - how-to/give-an-agent-memory.md
          - how-to/stream-output.md
          - how-to/use-with-openai-agents.md
          - how-to/use-with-langgraph.md
          - how-to/write-an-agent-loop.md
          - how-to/connect-an-assistant.md
      - Other systems:
          - how-to/use-your-own-transaction.md
          - how-to/serve-over-http.md
          - how-to/accept-a-request-once.md
          - how-to/follow-changes.md
      - In production:
          - how-to/run-workers.md
          - how-to/survive-a-bad-day.md
          - how-to/inspect-and-steer-runs.md
          - how-to/repair-a-run.md
          - how-to/retry-a-failed-run.md
          - how-to/act-on-many-runs.md
          - how-to/change-a-live-workflow.md
          - how-to/monitor.md
          - how-to/trace-and-log.md
          - how-to/back-up-and-restore.md
          - how-to/prune-old-runs.md
          - how-to/upgrade.md
          - how-to/check-a-database.md
  - Concepts:
      - concepts/replay.md
      - concepts/steps-and-effects.md
      - concepts/doubt.md
      - concepts/guarantees.md
      - concepts/erasure.md
  - Reference:
      - The Python API:
          - reference/api/index.md
          - reference/api/app.md
          - reference/api/workflows.md
          - reference/api/runs.md
          - reference/api/events.md
          - reference/api/tasks.md
          - reference/api/cases.md
          - reference/api/memory.md
          - reference/api/graphs.md
          - reference/api/upkeep.md
          - reference/api/testing.md
          - reference/api/integrations.md
          - reference/api/errors.md
      - reference/cli.md
      - reference/http.md
      - reference/graph-format.md
      - reference/values.md
      - reference/files.md
      - reference/trust-tasks.md
      - reference/errors.md
      - reference/agents.md
      - reference/limits.md
      - reference/performance.md
      - compatibility.md
  - glossary.md
  - Internals:
      - internals/architecture.md
