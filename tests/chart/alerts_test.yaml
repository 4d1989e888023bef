# For `promtool test rules`.
rule_files: [../../manifests/alerts.yaml]
tests:
  - name: all is well
    interval: 1m
    input_series:
      - {series: 'fastfit_leader{instance="a"}', values: 1x30}
      - {series: 'fastfit_leader{instance="b"}', values: 0x30}
      - {series: fastfit_leader_terms_total, values: 1x30}
      - {series: fastfit_watch_lag_seconds, values: 9x30}
      - {series: fastfit_drift_total, values: 0x10 2x19}
      - {series: 'fastfit_binds_total{reason="Bound"}', values: 0+100x30}
      - {series: 'fastfit_binds_total{reason="NodeLocked"}', values: 0+1x30}
      - {series: 'fastfit_binds_total{reason="NodeBusy"}', values: 0+100x30}
      - {series: 'fastfit_verb_duration_seconds_bucket{verb="place",le="0.01"}', values: 0+100x30}
      - {series: 'fastfit_verb_duration_seconds_bucket{verb="place",le="+Inf"}', values: 0+100x30}
      - {series: 'fastfit_card_memory_bytes{card="full"}', values: 16x30}
      - {series: 'fastfit_card_allocated_memory_bytes{card="full"}', values: 16x30}
      - {series: fastfit_certificate_expiry_timestamp_seconds, values: 0x30}
    promql_expr_test:
      - {expr: ALERTS, eval_time: 30m, exp_samples: []}
  - name: nothing is scraped
    interval: 1m
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 5m
        exp_samples:
          - {labels: '{alertname="FastfitHasNoLeader"}', value: 1}
  - name: all else is wrong
    interval: 1m
    input_series:
      - {series: 'fastfit_leader{instance="a"}', values: 1x30}
      - {series: 'fastfit_leader{instance="b"}', values: 1x30}
      - {series: fastfit_leader_terms_total, values: 0+1x30}
      - {series: fastfit_watch_lag_seconds, values: 0+60x30}
      - {series: fastfit_drift_total, values: 0+10x30}
      - {series: 'fastfit_binds_total{reason="Bound"}', values: 0+10x30}
      - {series: 'fastfit_binds_total{reason="NodeLocked"}', values: 0+10x30}
      - {series: 'fastfit_verb_duration_seconds_bucket{verb="place",le="0.25"}', values: 0+10x30}
      - {series: 'fastfit_verb_duration_seconds_bucket{verb="place",le="+Inf"}', values: 0+100x30}
      - {series: 'fastfit_card_memory_bytes{card="full"}', values: 16x30}
      - {series: 'fastfit_card_allocated_memory_bytes{card="full"}', values: 17x30}
      - {series: fastfit_certificate_expiry_timestamp_seconds, values: 86400x30}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 30m
        exp_samples:
          - {labels: '{alertname="FastfitHasTwoLeaders"}', value: 1}
          - {labels: '{alertname="FastfitLeaderFlaps"}', value: 1}
          - {labels: '{alertname="FastfitWatchIsStale"}', value: 1}
          - {labels: '{alertname="FastfitLedgerDrifts"}', value: 1}
          - {labels: '{alertname="FastfitBindsFail"}', value: 1}
          - {labels: '{alertname="FastfitIsSlow"}', value: 1}
          - {labels: '{alertname="FastfitCardIsOverbooked"}', value: 1}
          - {labels: '{alertname="FastfitCertificateExpires"}', value: 1}
