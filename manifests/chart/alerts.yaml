groups:
  - name: berth
    rules:
      - alert: BerthDown
        expr: absent(up{job="berth"} == 1)
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: No replica of berth is up, so the pods that need it are refused.
      - alert: BerthHasNoLeader
        expr: max(berth_leader{job="berth"}) == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: No replica holds the Lease, so no pod leaves the gate.
      - alert: BerthGateStuck
        # A busy gate is never empty, so it is stuck only if nothing leaves.
        expr: >-
          sum(berth_waiting_pods{job="berth", reason="release"}) > 0
          unless sum(rate(berth_releases_total{job="berth"}[5m])) > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: Nothing holds back some gated pods, yet none is released.
      - alert: BerthPodsStarving
        expr: max by (reason) (berth_oldest_wait_seconds{job="berth", reason=~"quota|application|node|preemption"}) > 12 * 3600
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: A pod has been at the gate for over 12 hours, and waits for {{ $labels.reason }}.
      - alert: BerthQueueStarving
        # A queue that has its guarantee in any one resource, or all the applications that it may run, is served.
        expr: >-
          max by (queue) (berth_queue_oldest_wait_seconds{job="berth"}) > 0
          and min by (queue) (berth_queue_guarantee_deficit{job="berth"}) > 0
          unless max by (queue) (berth_queue_applications{job="berth"}) >= min by (queue) (berth_queue_max_applications{job="berth"})
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: The queue {{ $labels.queue }} has been below its guarantee for 30 minutes, while its pods wait.
      - alert: BerthReservationNotHonoured
        expr: max(berth_reservations_not_honoured{job="berth"}) > 0
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: A Reservation lacks the room that it has booked. `kubectl get reservations -A` shows which.
      - alert: BerthWebhookFailing
        # From the API server, since berth cannot count calls that never reach it.
        expr: >-
          sum by (name) (rate(apiserver_admission_webhook_rejection_count{name=~".+[.]berth[.]dev", error_type="calling_webhook_error"}[5m])) > 0
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: The API server refuses requests because its calls to {{ $labels.name }} fail.
      - alert: BerthWebhookFailingOpen
        expr: sum by (name) (rate(apiserver_admission_webhook_fail_open_count{name=~".+[.]berth[.]dev"}[5m])) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Calls to {{ $labels.name }} fail, so pods are created without berth.
      - alert: BerthSlow
        expr: >-
          histogram_quantile(0.99, sum by (verb, le) (rate(berth_request_duration_seconds_bucket{job="berth"}[5m]))) > 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Over 1% of {{ $labels.verb }} requests take more than a second.
      - alert: BerthRefusingConnections
        expr: sum(rate(berth_refused_connections_total{job="berth"}[5m])) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: berth keeps refusing connections.
      - alert: BerthWatchFailing
        expr: sum by (resource) (rate(berth_watch_errors_total{job="berth"}[5m])) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Lists or watches of {{ $labels.resource }} keep failing, so berth may decide on old data.
      - alert: BerthWritesFailing
        expr: sum(rate(berth_write_errors_total{job="berth"}[5m])) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Writes to the API server keep failing.
      - alert: BerthHoldsExpiring
        expr: sum(increase(berth_expired_holds_total{job="berth"}[30m])) > 0
        labels: {severity: info}
        annotations:
          summary: berth chose a node for a pod and never saw what became of it.
      - alert: BerthPolicyStale
        expr: max(berth_policy_stale{job="berth"}) == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The policy files have errors. berth runs the last good policy until they are corrected.
      - alert: BerthCertificateExpiring
        expr: >-
          min by (certificate) (berth_certificate_expiry_timestamp_seconds{job="berth", certificate=~"serving|ca"}) - time() < 7 * 86400
        for: 15m
        labels: {severity: critical}
        annotations:
          summary: The {{ $labels.certificate }} certificate has under a week left.
      - alert: BerthCertificateRefused
        # The series starts at 1, which `increase` would miss.
        expr: >-
          sum(berth_certificate_reloads_total{job="berth", outcome="refused"}
          unless berth_certificate_reloads_total{job="berth", outcome="refused"}
          == berth_certificate_reloads_total{job="berth", outcome="refused"} offset 1h) > 0
        labels: {severity: warning}
        annotations:
          summary: berth refused a new certificate, and serves the last good one.
      - alert: BerthCARenewing
        expr: count(berth_certificate_expiry_timestamp_seconds{job="berth", certificate="next_ca"}) > 0
        labels: {severity: warning}
        annotations:
          summary: A new CA will soon sign. Restart any scheduler that calls the extender, with the new files.
