# One job is one service, whatever its number of replicas. alerts.test.yml fires each rule.
# Under Ray Serve a scrape sees one replica and makes the others' series stale. So whatever differs
# among replicas is read over a minute, and no rule's labels name a replica.
groups:
  - name: demur
    rules:
      # The guard's test may be read at any time, so these two fire at once.
      - alert: DemurErrorAboveLimit
        expr: max by (job) (max_over_time(demur_promise_alarm{target="max_error"}[1m])) == 1
        labels: {severity: critical}
        annotations:
          summary: Audits show more errors than max_error allows. `demur policy` says what to do.

      - alert: DemurMissesAboveLimit
        expr: max by (job, class) (max_over_time(demur_promise_alarm{target="max_miss"}[1m])) == 1
        labels: {severity: critical}
        annotations:
          summary: Labels show more misses of this class than max_miss allows.

      - alert: DemurPromiseBroken
        expr: max by (job) (max_over_time(demur_promise_state{state="broken"}[1m])) == 1
        labels: {severity: critical}
        annotations:
          summary: The audits contradict a target, and the guard is off or cannot help.

      - alert: DemurGuardTightened
        expr: max by (job) (max_over_time(demur_promise_state{state="tightened"}[1m])) == 1
        labels: {severity: warning}
        annotations:
          summary: The guard refers more than the certified rule. If that lasts, retrain.

      - alert: DemurPromiseUnwatched
        expr: max by (job) (last_over_time(demur_promise_state{state="unwatched"}[5m])) == 1
        for: 1d
        labels: {severity: warning}
        annotations:
          summary: For a day, too few audits have had labels to tell whether the promise holds.

      - alert: DemurCoverageOffTarget
        # With 500 decisions, chance moves coverage by about 2 points.
        expr: |
          abs(
            sum by (job) (rate(demur_predictions_total{outcome="answered"}[15m]))
              / sum by (job) (rate(demur_predictions_total[15m]))
            - avg by (job) (avg_over_time(demur_coverage_target[15m]))
          ) > 0.1
          and sum by (job) (increase(demur_predictions_total[15m])) >= 500
          unless on (job) max_over_time(demur_promise_state{state=~"tightened|broken"}[15m]) == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Coverage is over 10 points from its target.

      - alert: DemurErrorAboveBound
        # Only where the policy names no error rate, so that the guard has none to test.
        expr: |
          max by (job) (
            demur_audited_error{scope=~"day|policy", estimate="lower"}
              > ignoring (scope, estimate) group_left () demur_error_bound
          )
          unless on (job) demur_promise_limit{target="max_error"}
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: The whole interval of the audited error lies above the calibration's bound.

      - alert: DemurDrift
        expr: |
          max by (job) (
            last_over_time(demur_drift[1m]) > 0.2 and last_over_time(demur_has_drifted[1m]) == 1
          )
        for: 3m
        labels: {severity: warning}
        annotations:
          summary: The scores have moved from those of calibration, so its bounds may not hold.

      - alert: DemurWarningsRisen
        expr: max by (job) (last_over_time(demur_risen_warnings[1m])) > 0
        for: 3m
        labels: {severity: warning}
        annotations:
          summary: Some fields get far more warnings than in calibration. The console names them.

      - alert: DemurReviewsLate
        # Without kept inputs, referrals may be handled elsewhere and never get a label.
        expr: max by (job) (demur_review_backlog_age_seconds > 86400 and demur_keeps_inputs == 1)
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: A referral or an audit has waited for a reviewer for over a day.

      - alert: DemurBacklogLarge
        expr: max by (job) (demur_review_backlog > 1000 and demur_keeps_inputs == 1)
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Over 1,000 cases await a reviewer.

      - alert: DemurStoreFull
        expr: max by (job) (max_over_time(demur_kept_inputs_full[1m])) == 1
        labels: {severity: critical}
        annotations:
          summary: Kept inputs have all but reached DEMUR_MAX_KEPT_BYTES, past which cases are lost.

      - alert: DemurCasesLost
        # The counter also works while the database, which has the total, is down.
        expr: |
          max by (job) (max_over_time(demur_cases_lost[15m]))
            > min by (job) (min_over_time(demur_cases_lost[15m]))
          or sum by (job) (increase(demur_inputs_dropped_total[15m])) > 0
        labels: {severity: critical}
        annotations:
          summary: Some referrals or audits could not be stored, so no reviewer will see them.

      - alert: DemurCasesExpired
        expr: |
          max by (job) (max_over_time(demur_cases_expired[2h]))
            > min by (job) (min_over_time(demur_cases_expired[2h]))
          and on (job) demur_keeps_inputs == 1
        labels: {severity: warning}
        annotations:
          summary: Some cases passed their retention before anyone labelled them.

      - alert: DemurWebhookBehind
        expr: max by (job) (last_over_time(demur_webhook_lag_seconds[1m])) > 900
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: An event has waited over 15 minutes for the webhook's receiver.

      - alert: DemurOverloaded
        expr: |
          sum by (job) (rate(demur_errors_total{code="overloaded"}[5m]))
            > 0.01 * sum by (job) (rate(demur_request_duration_seconds_count{route=~"/predict|/v2/.*/infer"}[5m]))
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Over 1% of requests are refused for lack of capacity.

      - alert: DemurNotOnGpu
        # `cuda` refuses to start without a GPU, which DemurDown shows. `auto` falls back.
        expr: |
          count by (job, instance) (
            last_over_time(demur_model_info{device="cpu", requested_device!="cpu"}[1m])
          )
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: The model runs on the CPU. If that is meant, set DEMUR_DEVICE=cpu.

      - alert: DemurDatabaseDown
        expr: min by (job) (last_over_time(demur_database_up[1m])) == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: The policy cannot change, and decisions wait in memory.

      - alert: DemurDecisionsDropped
        expr: sum by (job) (increase(demur_decisions_dropped_total[15m])) > 0
        labels: {severity: warning}
        annotations:
          summary: Some decisions were not written to the log.

      - alert: DemurPoliciesDiffer
        expr: |
          max by (job) (last_over_time(demur_policy_version[1m]))
            > min by (job) (last_over_time(demur_policy_version[1m]))
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: A replica cannot follow the policy. Its log has the cause.

      - alert: DemurModelsDiffer
        expr: count by (job) (count by (job, model_version) (last_over_time(demur_model_info[1m]))) > 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: A replica has not found the new model at its path.

      - alert: DemurDown
        expr: min by (job, instance) (up{job=~".*demur.*"}) == 0 or absent(demur_model_info)
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: The service does not answer Prometheus.
