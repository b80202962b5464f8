# promtool test rules alerts.test.yml
# The job demur-bad has every fault but the promise's, and demur-good none.
rule_files: [alerts.yml]

tests:
  - interval: 1m
    input_series:
      - {series: 'demur_predictions_total{job="demur-bad",outcome="answered"}', values: 0+60x30}
      - {series: 'demur_predictions_total{job="demur-bad",outcome="abstained"}', values: 0+40x30}
      - {series: 'demur_coverage_target{job="demur-bad"}', values: 0.8x30}
      - {series: 'demur_audited_error{job="demur-bad",scope="policy",estimate="lower"}', values: 0.01x30}
      - {series: 'demur_audited_error{job="demur-bad",scope="day",estimate="lower"}', values: 0.03x30}
      - {series: 'demur_error_bound{job="demur-bad"}', values: 0.02x30}
      - {series: 'demur_drift{job="demur-bad"}', values: 0.3x30}
      - {series: 'demur_review_backlog_age_seconds{job="demur-bad"}', values: 90000x30}
      - {series: 'demur_review_backlog{job="demur-bad"}', values: 1500x30}
      - {series: 'demur_keeps_inputs{job="demur-bad"}', values: 1x30}
      - {series: 'demur_errors_total{job="demur-bad",code="overloaded"}', values: 0+5x30}
      - {series: 'demur_request_duration_seconds_count{job="demur-bad",route="/v2/models/{name}/infer"}', values: 0+105x30}
      - {series: 'demur_model_info{job="demur-bad",device="cpu",requested_device="auto"}', values: 1x30}
      - {series: 'demur_model_info{job="demur-bad",model_version="other"}', values: 1x30}
      - {series: 'demur_database_up{job="demur-bad"}', values: 0x30}
      - {series: 'demur_decisions_dropped_total{job="demur-bad"}', values: 0+1x30}
      - {series: 'demur_policy_version{job="demur-bad",instance="a"}', values: 3x30}
      - {series: 'demur_policy_version{job="demur-bad",instance="b"}', values: 4x30}
      - {series: 'demur_has_drifted{job="demur-bad"}', values: 1x30}
      - {series: 'demur_risen_warnings{job="demur-bad"}', values: 2x30}
      - {series: 'demur_kept_inputs_full{job="demur-bad"}', values: 1x30}
      - {series: 'demur_cases_lost{job="demur-bad"}', values: 0x20 3x9}
      - {series: 'demur_cases_expired{job="demur-bad"}', values: 0x20 3x9}
      - {series: 'demur_webhook_lag_seconds{job="demur-bad"}', values: 1000x30}
      - {series: 'up{job="demur-bad"}', values: 0x30}

      - {series: 'demur_predictions_total{job="demur-good",outcome="answered"}', values: 0+76x30}
      - {series: 'demur_predictions_total{job="demur-good",outcome="abstained"}', values: 0+24x30}
      - {series: 'demur_coverage_target{job="demur-good"}', values: 0.8x30}
      - {series: 'demur_audited_error{job="demur-good",scope="policy",estimate="lower"}', values: 0.01x30}
      - {series: 'demur_audited_error{job="demur-good",scope="policy",estimate="point"}', values: 0.04x30}
      - {series: 'demur_error_bound{job="demur-good"}', values: 0.02x30}
      - {series: 'demur_drift{job="demur-good"}', values: 0.05x30}
      - {series: 'demur_review_backlog_age_seconds{job="demur-good"}', values: 600x30}
      - {series: 'demur_review_backlog{job="demur-good"}', values: 20x30}
      - {series: 'demur_keeps_inputs{job="demur-good"}', values: 1x30}
      - {series: 'demur_errors_total{job="demur-good",code="overloaded"}', values: 7x30}
      - {series: 'demur_request_duration_seconds_count{job="demur-good",route="/predict"}', values: 0+100x30}
      - {series: 'demur_model_info{job="demur-good",device="cpu",requested_device="cpu"}', values: 1x30}
      - {series: 'demur_database_up{job="demur-good"}', values: 1x30}
      - {series: 'demur_decisions_dropped_total{job="demur-good"}', values: 0x30}
      - {series: 'demur_policy_version{job="demur-good",instance="a"}', values: 4x30}
      - {series: 'demur_policy_version{job="demur-good",instance="b"}', values: 4x30}
      - {series: 'demur_risen_warnings{job="demur-good"}', values: 0x30}
      - {series: 'demur_kept_inputs_full{job="demur-good"}', values: 0x30}
      - {series: 'demur_cases_lost{job="demur-good"}', values: 3x30}
      - {series: 'demur_cases_expired{job="demur-good"}', values: 3x30}
      - {series: 'demur_webhook_lag_seconds{job="demur-good"}', values: 20x30}
      - {series: 'demur_promise_alarm{job="demur-good",target="max_error"}', values: 0x30}
      - {series: 'demur_promise_state{job="demur-good",state="holding"}', values: 1x30}
      - {series: 'demur_promise_state{job="demur-good",state="tightened"}', values: 0x30}
      - {series: 'demur_promise_state{job="demur-good",state="broken"}', values: 0x30}
      - {series: 'up{job="demur-good"}', values: 1x30}

      # Too little traffic to judge.
      - {series: 'demur_predictions_total{job="demur-quiet",outcome="answered"}', values: 0+1x30}
      - {series: 'demur_predictions_total{job="demur-quiet",outcome="abstained"}', values: 0+1x30}
      - {series: 'demur_coverage_target{job="demur-quiet"}', values: 0.8x30}

      # Its referrals are handled elsewhere.
      - {series: 'demur_review_backlog_age_seconds{job="demur-elsewhere"}', values: 90000x30}
      - {series: 'demur_review_backlog{job="demur-elsewhere"}', values: 1500x30}
      - {series: 'demur_keeps_inputs{job="demur-elsewhere"}', values: 0x30}
      - {series: 'demur_cases_expired{job="demur-elsewhere"}', values: 0x20 3x9}

      # The guard explains its coverage, and has the last word on its error.
      - {series: 'demur_predictions_total{job="demur-guarded",outcome="answered"}', values: 0+30x30}
      - {series: 'demur_predictions_total{job="demur-guarded",outcome="abstained"}', values: 0+70x30}
      - {series: 'demur_coverage_target{job="demur-guarded"}', values: 0.8x30}
      - {series: 'demur_audited_error{job="demur-guarded",scope="day",estimate="lower"}', values: 0.03x30}
      - {series: 'demur_error_bound{job="demur-guarded"}', values: 0.02x30}
      - {series: 'demur_promise_limit{job="demur-guarded",target="max_error"}', values: 0.02x30}
      - {series: 'demur_promise_alarm{job="demur-guarded",target="max_error"}', values: 0x29 1}
      - {series: 'demur_promise_state{job="demur-guarded",state="tightened"}', values: 1x30}

      - {series: 'demur_promise_alarm{job="demur-broken",target="max_miss",class="fraud"}', values: 1x30}
      - {series: 'demur_promise_state{job="demur-broken",state="broken"}', values: 1x30}

      # With so few calibration cases, chance explains it.
      - {series: 'demur_drift{job="demur-small"}', values: 0.22x30}
      - {series: 'demur_has_drifted{job="demur-small"}', values: 0x30}
    promql_expr_test:
      - expr: count by (alertname, job) (ALERTS{alertstate="firing"})
        eval_time: 30m
        exp_samples:
          - {labels: '{alertname="DemurErrorAboveLimit",job="demur-guarded"}', value: 1}
          - {labels: '{alertname="DemurGuardTightened",job="demur-guarded"}', value: 1}
          - {labels: '{alertname="DemurMissesAboveLimit",job="demur-broken"}', value: 1}
          - {labels: '{alertname="DemurPromiseBroken",job="demur-broken"}', value: 1}
          - {labels: '{alertname="DemurWarningsRisen",job="demur-bad"}', value: 1}
          - {labels: '{alertname="DemurStoreFull",job="demur-bad"}', value: 1}
          - {labels: '{alertname="DemurCasesLost",job="demur-bad"}', value: 1}
          - {labels: '{alertname="DemurCasesExpired",job="demur-bad"}', value: 1}
          - {labels: '{alertname="DemurWebhookBehind",job="demur-bad"}', value: 1}
          - {labels: '{alertname="DemurCoverageOffTarget",job="demur-bad"}', value: 1}
          - {labels: '{alertname="DemurErrorAboveBound",job="demur-bad"}', value: 1}
          - {labels: '{alertname="DemurDrift",job="demur-bad"}', value: 1}
          - {labels: '{alertname="DemurReviewsLate",job="demur-bad"}', value: 1}
          - {labels: '{alertname="DemurBacklogLarge",job="demur-bad"}', value: 1}
          - {labels: '{alertname="DemurOverloaded",job="demur-bad"}', value: 1}
          - {labels: '{alertname="DemurNotOnGpu",job="demur-bad"}', value: 1}
          - {labels: '{alertname="DemurDatabaseDown",job="demur-bad"}', value: 1}
          - {labels: '{alertname="DemurDecisionsDropped",job="demur-bad"}', value: 1}
          - {labels: '{alertname="DemurPoliciesDiffer",job="demur-bad"}', value: 1}
          - {labels: '{alertname="DemurModelsDiffer",job="demur-bad"}', value: 1}
          - {labels: '{alertname="DemurDown",job="demur-bad"}', value: 1}

  - interval: 1m
    input_series:
      - {series: 'demur_promise_state{job="demur-new",state="unwatched"}', values: 1x1500}
      - {series: 'demur_model_info{job="demur-new"}', values: 1x1500}
    promql_expr_test:
      - expr: count by (alertname, job) (ALERTS{alertstate="firing"})
        eval_time: 23h
        exp_samples: []
      - expr: count by (alertname, job) (ALERTS{alertstate="firing"})
        eval_time: 25h
        exp_samples:
          - {labels: '{alertname="DemurPromiseUnwatched",job="demur-new"}', value: 1}

  # As under Ray Serve: the scrapes see two replicas in turn, and only b has faults of its own.
  - interval: 20s
    input_series:
      - {series: 'demur_promise_alarm{job="demur-ray",replica="a",target="max_error"}', values: 1 stale 1 stale 1 stale 1 stale 1 stale 1 stale 1 stale 1 stale}
      - {series: 'demur_promise_alarm{job="demur-ray",replica="b",target="max_error"}', values: stale 1 stale 1 stale 1 stale 1 stale 1 stale 1 stale 1 stale 1}
      - {series: 'demur_model_info{job="demur-ray",replica="a"}', values: 1 stale 1 stale 1 stale 1 stale 1 stale 1 stale 1 stale 1 stale}
      - {series: 'demur_model_info{job="demur-ray",replica="b"}', values: stale 1 stale 1 stale 1 stale 1 stale 1 stale 1 stale 1 stale 1}
      - {series: 'demur_policy_version{job="demur-ray",replica="a"}', values: 4 stale 4 stale 4 stale 4 stale 4 stale 4 stale 4 stale 4 stale}
      - {series: 'demur_policy_version{job="demur-ray",replica="b"}', values: stale 3 stale 3 stale 3 stale 3 stale 3 stale 3 stale 3 stale 3}
      - {series: 'demur_database_up{job="demur-ray",replica="a"}', values: 1 stale 1 stale 1 stale 1 stale 1 stale 1 stale 1 stale 1 stale}
      - {series: 'demur_database_up{job="demur-ray",replica="b"}', values: stale 0 stale 0 stale 0 stale 0 stale 0 stale 0 stale 0 stale 0}
      - {series: 'demur_drift{job="demur-ray",replica="b"}', values: stale 0.3 stale 0.3 stale 0.3 stale 0.3 stale 0.3 stale 0.3 stale 0.3 stale 0.3}
      - {series: 'demur_has_drifted{job="demur-ray",replica="b"}', values: stale 1 stale 1 stale 1 stale 1 stale 1 stale 1 stale 1 stale 1}
    promql_expr_test:
      - expr: count by (alertname, job) (ALERTS{alertstate="firing"})
        eval_time: 5m
        exp_samples:
          - {labels: '{alertname="DemurErrorAboveLimit",job="demur-ray"}', value: 1}
          - {labels: '{alertname="DemurDrift",job="demur-ray"}', value: 1}
          - {labels: '{alertname="DemurDatabaseDown",job="demur-ray"}', value: 1}
          - {labels: '{alertname="DemurPoliciesDiffer",job="demur-ray"}', value: 1}
