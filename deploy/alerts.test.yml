# Run by: promtool test rules deploy/alerts.test.yml
rule_files:
  - alerts.yml

tests:
  - name: a sick node raises every alert, and a healthy one none
    interval: 1m
    input_series:
      - {series: 'npusan_findings{instance="sick",severity="error"}', values: 1+0x60}
      - {series: 'npusan_findings{instance="well",severity="warning"}', values: 1+0x60}
      - {series: 'npusan_stalled_threads{instance="sick"}', values: 1+0x60}
      - {series: 'npusan_stalled_threads{instance="well"}', values: 0+0x59 1}
      - {series: 'npusan_blind_processes{instance="sick",check="lifetimes"}', values: 8+0x60}
      - {series: 'npusan_blind_processes{instance="well",check="lifetimes"}', values: 0+0x60}
      - {series: 'npusan_blind_processes{instance="well",check="stacks"}', values: 8+0x60}
      - {series: 'npusan_lost_records_total{instance="sick"}', values: 0+9x60}
      - {series: 'npusan_lost_records_total{instance="well"}', values: 0+0x55 9+0x4}
      - {series: 'npusan_sampled_launches_total{instance="sick"}', values: 0+100x60}
      - {series: 'npusan_sampled_checked_launches_total{instance="sick"}', values: 0+40x60}
      - {series: 'npusan_sampled_launches_total{instance="well"}', values: 0+100x60}
      - {series: 'npusan_sampled_checked_launches_total{instance="well"}', values: 0+99x60}
      - {series: 'npusan_sampled_launches_total{instance="idle"}', values: 0+0x60}
      - {series: 'npusan_sampled_checked_launches_total{instance="idle"}', values: 0+0x60}
      - {series: 'up{job="npusan",instance="sick"}', values: 0+0x60}
      - {series: 'up{job="npusan",instance="well"}', values: 1+0x60}
    promql_expr_test:
      - expr: count by (alertname, instance) (ALERTS{alertstate="firing"})
        eval_time: 60m
        exp_samples:
          - {labels: '{alertname="NpusanFinding",instance="sick"}', value: 1}
          - {labels: '{alertname="NpusanStall",instance="sick"}', value: 1}
          - {labels: '{alertname="NpusanCheckOff",instance="sick"}', value: 1}
          - {labels: '{alertname="NpusanLosingRecords",instance="sick"}', value: 1}
          - {labels: '{alertname="NpusanLowCoverage",instance="sick"}', value: 1}
          - {labels: '{alertname="NpusanDown",instance="sick"}', value: 1}
