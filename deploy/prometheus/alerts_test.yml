# Each job is one story, with 20 answers a minute and any change at minute 120.
rule_files: [alerts.yml]
evaluation_interval: 1m
tests:
  - interval: 1m
    input_series:
      # broken: version 2 fails a quarter of the time.
      - {series: 'verbatim_policy_file_info{job="broken",digest="a"}', values: 1x119 stale}
      - {series: 'verbatim_policy_file_info{job="broken",digest="b"}', values: _x120 1x90}
      - {series: 'verbatim_json_answers_total{job="broken",policy="x@1"}', values: 0+20x120 2400x90}
      - {series: 'verbatim_json_parse_failures_total{job="broken",policy="x@1"}', values: 0x210}
      - {series: 'verbatim_json_answers_total{job="broken",policy="x@2"}', values: _x120 0+20x90}
      - {series: 'verbatim_json_parse_failures_total{job="broken",policy="x@2"}', values: _x120 0+5x90}
      # new: likewise, with no JSON traffic before the change to compare with.
      - {series: 'verbatim_policy_file_info{job="new",digest="a"}', values: 1x119 stale}
      - {series: 'verbatim_policy_file_info{job="new",digest="b"}', values: _x120 1x90}
      - {series: 'verbatim_json_answers_total{job="new",policy="x@2"}', values: 0x119 0+20x90}
      - {series: 'verbatim_json_parse_failures_total{job="new",policy="x@2"}', values: 0x119 0+10x90}
      # unchanged: failures rise, but not after a change.
      - {series: 'verbatim_policy_file_info{job="unchanged",digest="a"}', values: 1x210}
      - {series: 'verbatim_json_answers_total{job="unchanged",policy="x@1"}', values: 0+20x210}
      - {series: 'verbatim_json_parse_failures_total{job="unchanged",policy="x@1"}', values: 0x119 0+5x90}
      # no-worse: it failed as often before.
      - {series: 'verbatim_policy_file_info{job="no-worse",digest="a"}', values: 1x119 stale}
      - {series: 'verbatim_policy_file_info{job="no-worse",digest="b"}', values: _x120 1x90}
      - {series: 'verbatim_json_answers_total{job="no-worse",policy="x@1"}', values: 0+20x210}
      - {series: 'verbatim_json_parse_failures_total{job="no-worse",policy="x@1"}', values: 0+5x210}
      # sparse: one failure, in one answer a minute.
      - {series: 'verbatim_policy_file_info{job="sparse",digest="a"}', values: 1x119 stale}
      - {series: 'verbatim_policy_file_info{job="sparse",digest="b"}', values: _x120 1x90}
      - {series: 'verbatim_json_answers_total{job="sparse",policy="x@1"}', values: 0+1x210}
      - {series: 'verbatim_json_parse_failures_total{job="sparse",policy="x@1"}', values: 0x127 1x82}
    alert_rule_test:
      - {eval_time: 119m, alertname: VerbatimParseFailuresAfterPolicyChange, exp_alerts: []}
      - eval_time: 135m
        alertname: VerbatimParseFailuresAfterPolicyChange
        exp_alerts:
          - exp_labels: {job: broken, policy: x@2, severity: page}
            exp_annotations:
              summary: 25% of JSON answers under x@2 do not parse, after a policy change
              action: &rollback "Compare the files with `verbatim policy diff`; undo with `verbatim policy rollback`."
          - exp_labels: {job: new, policy: x@2, severity: page}
            exp_annotations:
              summary: 50% of JSON answers under x@2 do not parse, after a policy change
              action: *rollback

  - interval: 1m
    input_series:
      - {series: 'verbatim_policy_file_refused{job="j",instance="stuck"}', values: 0 1x10}
      - {series: 'verbatim_policy_file_refused{job="j",instance="mended"}', values: 0 1 1 0x8}
    alert_rule_test:
      - eval_time: 8m
        alertname: VerbatimPolicyFileRefused
        exp_alerts:
          - exp_labels: {job: j, instance: stuck, severity: warning}
            exp_annotations:
              summary: stuck refused its policy file, and would not restart with it
              action: "`verbatim policy status` says why."

  - interval: 1m
    input_series:
      - {series: 'verbatim_anchor_lag_seconds{job="j",instance="cut-off",kind="witness"}', values: 0+60x15}
      - {series: 'verbatim_anchor_lag_seconds{job="j",instance="cut-off",kind="timestamp"}', values: 0x15}
      - {series: 'verbatim_anchor_lag_seconds{job="j",instance="no-bucket",kind="archive"}', values: 0+60x15}
      - {series: 'verbatim_anchor_lag_seconds{job="j",instance="mended",kind="witness"}', values: 0+60x8 0x6}
      - {series: 'verbatim_anchor_refused{job="j",instance="cut-off",kind="witness"}', values: 0x15}
      - {series: 'verbatim_anchor_refused{job="j",instance="forked",kind="witness"}', values: 0 1x14}
    alert_rule_test:
      - {eval_time: 9m, alertname: VerbatimAnchoringBehind, exp_alerts: []}
      - eval_time: 12m
        alertname: VerbatimAnchoringBehind
        exp_alerts:
          - exp_labels: {job: j, instance: cut-off, kind: witness, severity: warning}
            exp_annotations:
              summary: cut-off has had no witness cover for its new records in over ten minutes
              action: "Its last `anchor_failed` log line says why."
          - exp_labels: {job: j, instance: no-bucket, kind: archive, severity: warning}
            exp_annotations:
              summary: no-bucket has had no archive cover for its new records in over ten minutes
              action: "Its last `anchor_failed` log line says why."
      - eval_time: 2m
        alertname: VerbatimAnchorRefused
        exp_alerts:
          - exp_labels: {job: j, instance: forked, severity: page}
            exp_annotations:
              summary: The log of forked contradicts one that was anchored
              action: "Its store was restored, copied or changed. Keep it as it is, and serve from a new one."
