# Alerts for `verbatim serve`. Test them with: promtool test rules alerts_test.yml
groups:
  - name: verbatim
    rules:
      # Within an hour of a new policy file, a policy's answers fail to parse at over 5%, at over
      # twice the job's rate before the change, and often enough not to be chance. The change is
      # seen by digest, so one that came with a restart counts too.
      - alert: VerbatimParseFailuresAfterPolicyChange
        expr: |
          (
              sum by (job, policy) (rate(verbatim_json_parse_failures_total[10m]))
            / sum by (job, policy) (rate(verbatim_json_answers_total[10m]))
            > 0.05
            > on (job) group_left ()
              2 * (
                  (
                      sum by (job) (rate(verbatim_json_parse_failures_total[6h] offset 1h))
                    / (sum by (job) (rate(verbatim_json_answers_total[6h] offset 1h)) > 0)
                  )
                or
                  0 * count by (job) (verbatim_policy_file_info)
              )
          )
          and on (job, policy)
            sum by (job, policy) (increase(verbatim_json_parse_failures_total[10m])) >= 5
          and on (job)
            count by (job) (count by (job, digest) (last_over_time(verbatim_policy_file_info[1h]))) > 1
        for: 5m
        labels:
          severity: page
        annotations:
          summary: "{{ $value | humanizePercentage }} of JSON answers under {{ $labels.policy }} do not parse, after a policy change"
          action: "Compare the files with `verbatim policy diff`; undo with `verbatim policy rollback`."

      - alert: VerbatimPolicyFileRefused
        expr: max by (job, instance) (verbatim_policy_file_refused) == 1
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.instance }} refused its policy file, and would not restart with it"
          action: "`verbatim policy status` says why."

      # Answers go on meanwhile, but nothing outside vouches for them.
      - alert: VerbatimAnchoringBehind
        expr: max by (job, instance, kind) (verbatim_anchor_lag_seconds) > 600
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.instance }} has had no {{ $labels.kind }} cover for its new records in over ten minutes"
          action: "Its last `anchor_failed` log line says why."

      - alert: VerbatimAnchorRefused
        expr: max by (job, instance) (verbatim_anchor_refused) == 1
        labels:
          severity: page
        annotations:
          summary: "The log of {{ $labels.instance }} contradicts one that was anchored"
          action: "Its store was restored, copied or changed. Keep it as it is, and serve from a new one."
