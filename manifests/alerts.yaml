# Prometheus rules. docs/operations.md says what to do about each.
groups:
  - name: fastfit
    rules:
      - alert: FastfitHasNoLeader
        expr: absent(fastfit_leader == 1)
        for: 2m
        labels: {severity: critical}
        annotations: {summary: "No fastfit replica grants capacity, so GPU pods stay Pending."}
      - alert: FastfitHasTwoLeaders
        expr: sum(fastfit_leader) > 1
        for: 2m
        labels: {severity: critical}
        annotations: {summary: "More than one fastfit grants capacity, so a card can be promised twice."}
      - alert: FastfitLeaderFlaps
        expr: sum(increase(fastfit_leader_terms_total[30m])) > 5
        labels: {severity: warning}
        annotations: {summary: "fastfit's lead changes hands often."}
      - alert: FastfitWatchIsStale
        expr: fastfit_watch_lag_seconds > 30
        for: 5m
        labels: {severity: warning}
        annotations: {summary: "{{ $labels.instance }} does not hear of changes to {{ $labels.kind }} objects."}
      - alert: FastfitLedgerDrifts
        expr: increase(fastfit_drift_total[2h]) > 50
        labels: {severity: warning}
        annotations: {summary: "Relists keep correcting {{ $labels.kind }} objects on {{ $labels.instance }}."}
      - alert: FastfitBindsFail
        expr: >-
          sum(rate(fastfit_binds_total{reason!~"Bound|NodeBusy"}[10m]))
          / sum(rate(fastfit_binds_total[10m])) > 0.2
        for: 10m
        labels: {severity: warning}
        annotations: {summary: "More than a fifth of fastfit's binds fail."}
      - alert: FastfitIsSlow
        expr: >-
          histogram_quantile(0.99,
            sum by (le) (rate(fastfit_verb_duration_seconds_bucket{verb=~"filter|place"}[10m]))) > 0.1
        for: 10m
        labels: {severity: warning}
        annotations: {summary: "kube-scheduler waits more than 100 ms for some of fastfit's answers."}
      - alert: FastfitCardIsOverbooked
        expr: fastfit_card_allocated_memory_bytes > (fastfit_card_memory_bytes > 0)
        for: 15m
        labels: {severity: warning}
        annotations: {summary: "Card {{ $labels.card }} of {{ $labels.node }} is charged for more than it has."}
      - alert: FastfitCertificateExpires
        expr: (fastfit_certificate_expiry_timestamp_seconds > 0) - time() < 7 * 86400
        for: 15m
        labels: {severity: warning}
        annotations: {summary: "The certificate of {{ $labels.instance }} ends within a week."}
