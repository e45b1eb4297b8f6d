# promtool test rules manifests/alerts.test.yaml
rule_files: [chart/alerts.yaml]
tests:
  - name: a healthy, busy pair raises nothing
    interval: 1m
    input_series:
      - {series: 'up{job="berth", pod="a"}', values: 1+0x30}
      - {series: 'up{job="berth", pod="b"}', values: 0+0x5 1+0x24}
      - {series: 'berth_leader{job="berth", pod="a"}', values: 1+0x30}
      - {series: 'berth_leader{job="berth", pod="b"}', values: 0+0x30}
      - {series: 'berth_waiting_pods{job="berth", reason="release"}', values: 5+0x30}
      - {series: 'berth_releases_total{job="berth", how="nominated"}', values: 0+10x30}
      - {series: 'berth_certificate_expiry_timestamp_seconds{job="berth", certificate="ca"}', values: 9000000+0x30}
    promql_expr_test:
      - {expr: 'count_over_time(ALERTS{alertstate="firing"}[30m])', eval_time: 30m, exp_samples: []}

  - name: no targets at all
    promql_expr_test:
      - expr: &firing count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 5m
        exp_samples: [{labels: '{alertname="BerthDown"}', value: 1}]

  - name: pods that wait for quota are not stuck
    interval: 1m
    input_series:
      - &up {series: 'up{job="berth"}', values: 1+0x90}
      - {series: 'berth_waiting_pods{job="berth", reason="quota"}', values: 5+0x30}
    promql_expr_test:
      - {expr: *firing, eval_time: 30m, exp_samples: []}

  - name: a queue starves only while it is below its guarantee in every resource, and may run more
    interval: 1m
    input_series:
      - *up
      - {series: 'berth_queue_oldest_wait_seconds{job="berth", queue="starved"}', values: 60+60x60}
      - {series: 'berth_queue_guarantee_deficit{job="berth", queue="starved", resource="cpu"}', values: 4+0x60}
      - {series: 'berth_queue_oldest_wait_seconds{job="berth", queue="idle"}', values: 0+0x60}
      - {series: 'berth_queue_guarantee_deficit{job="berth", queue="idle", resource="cpu"}', values: 4+0x60}
      - {series: 'berth_queue_oldest_wait_seconds{job="berth", queue="served"}', values: 60+60x60}
      - {series: 'berth_queue_guarantee_deficit{job="berth", queue="served", resource="cpu"}', values: 0+0x60}
      - {series: 'berth_queue_guarantee_deficit{job="berth", queue="served", resource="memory"}', values: 9+0x60}
      - {series: 'berth_queue_oldest_wait_seconds{job="berth", queue="capped"}', values: 60+60x60}
      - {series: 'berth_queue_guarantee_deficit{job="berth", queue="capped", resource="cpu"}', values: 4+0x60}
      - {series: 'berth_queue_applications{job="berth", queue="capped"}', values: 2+0x60}
      - {series: 'berth_queue_max_applications{job="berth", queue="capped"}', values: 2+0x60}
      - {series: 'berth_oldest_wait_seconds{job="berth", reason="quota"}', values: 60+60x60}
      - {series: 'berth_oldest_wait_seconds{job="berth", reason="reservation"}', values: 90000+60x60}
    promql_expr_test:
      - {expr: *firing, eval_time: 25m, exp_samples: []}
      - expr: count by (alertname, queue) (ALERTS{alertstate="firing"})
        eval_time: 45m
        exp_samples: [{labels: '{alertname="BerthQueueStarving", queue="starved"}', value: 1}]

  - name: a first refused certificate is reported for an hour
    interval: 1m
    input_series:
      - *up
      - {series: 'berth_certificate_reloads_total{job="berth", outcome="refused"}', values: _x10 1+0x80}
    promql_expr_test:
      - {expr: *firing, eval_time: 15m, exp_samples: [{labels: '{alertname="BerthCertificateRefused"}', value: 1}]}
      - {expr: *firing, eval_time: 80m, exp_samples: []}

  - name: each fault raises its alert
    interval: 1m
    input_series:
      - *up
      - {series: 'berth_leader{job="berth"}', values: 0+0x30}
      - {series: 'berth_waiting_pods{job="berth", reason="release"}', values: 5+0x30}
      - {series: 'apiserver_admission_webhook_rejection_count{name="strict.berth.dev", error_type="calling_webhook_error"}', values: 0+1x30}
      - {series: 'apiserver_admission_webhook_rejection_count{name="enforced.berth.dev", error_type="no_error"}', values: 0+1x30}
      - {series: 'apiserver_admission_webhook_fail_open_count{name="lenient.berth.dev"}', values: 0+1x30}
      - {series: 'berth_request_duration_seconds_bucket{job="berth", verb="mutate", le="0.98415"}', values: 0+90x30}
      - {series: 'berth_request_duration_seconds_bucket{job="berth", verb="mutate", le="2.95245"}', values: 0+100x30}
      - {series: 'berth_request_duration_seconds_bucket{job="berth", verb="mutate", le="+Inf"}', values: 0+100x30}
      - {series: 'berth_refused_connections_total{job="berth"}', values: 0+1x30}
      - {series: 'berth_watch_errors_total{job="berth", resource="pods"}', values: 0+1x30}
      - {series: 'berth_write_errors_total{job="berth"}', values: 0+1x30}
      - {series: 'berth_expired_holds_total{job="berth"}', values: 0+1x30}
      - {series: 'berth_oldest_wait_seconds{job="berth", reason="node"}', values: 43200+60x30}
      - {series: 'berth_reservations_not_honoured{job="berth"}', values: 1+0x30}
      - {series: 'berth_policy_stale{job="berth"}', values: 1+0x30}
      - {series: 'berth_certificate_expiry_timestamp_seconds{job="berth", certificate="serving"}', values: 86400+0x30}
      - {series: 'berth_certificate_expiry_timestamp_seconds{job="berth", certificate="next_ca"}', values: 9000000+0x30}
    promql_expr_test:
      - expr: *firing
        eval_time: 30m
        exp_samples:
          - {labels: '{alertname="BerthHasNoLeader"}', value: 1}
          - {labels: '{alertname="BerthGateStuck"}', value: 1}
          - {labels: '{alertname="BerthPodsStarving"}', value: 1}
          - {labels: '{alertname="BerthReservationNotHonoured"}', value: 1}
          - {labels: '{alertname="BerthWebhookFailing"}', value: 1}
          - {labels: '{alertname="BerthWebhookFailingOpen"}', value: 1}
          - {labels: '{alertname="BerthSlow"}', value: 1}
          - {labels: '{alertname="BerthRefusingConnections"}', value: 1}
          - {labels: '{alertname="BerthWatchFailing"}', value: 1}
          - {labels: '{alertname="BerthWritesFailing"}', value: 1}
          - {labels: '{alertname="BerthHoldsExpiring"}', value: 1}
          - {labels: '{alertname="BerthPolicyStale"}', value: 1}
          - {labels: '{alertname="BerthCertificateExpiring"}', value: 1}
          - {labels: '{alertname="BerthCARenewing"}', value: 1}
