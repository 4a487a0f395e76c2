groups:
  - name: npusan
    rules:
      - alert: NpusanFinding
        expr: npusan_findings{severity="error"} > 0
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.kind }} in {{ $labels.namespace }}/{{ $labels.pod_name }}"
          description: "The agent's log on {{ $labels.instance }} has the lines at fault and the fix."

      - alert: NpusanStall
        expr: npusan_stalled_threads > 0
        for: 1m
        labels:
          severity: critical
        annotations:
          summary: "A worker in {{ $labels.namespace }}/{{ $labels.pod_name }} is stuck waiting for its device"
          description: "The agent's log on {{ $labels.instance }} has the call, the stacks and the ranks."

      - alert: NpusanCheckOff
        expr: npusan_blind_processes{check=~"races|lifetimes"} > 0
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "The {{ $labels.check }} check is off in {{ $labels.namespace }}/{{ $labels.pod_name }}"
          description: "`npusan doctor --pid` on one of its workers says why."

      - alert: NpusanLosingRecords
        expr: rate(npusan_lost_records_total[5m]) > 0
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: "npusan on {{ $labels.instance }} keeps losing records"
          description: "Nothing is compared across a loss. Raise --buffer-size, or give the agent more CPU."

      - alert: NpusanLowCoverage
        expr: >-
          rate(npusan_sampled_checked_launches_total[15m])
          / rate(npusan_sampled_launches_total[15m]) < 0.5
        for: 30m
        labels:
          severity: info
        annotations:
          summary: "npusan on {{ $labels.instance }} checks under half of the launches that it sees"
          description: "`npusan attach` on a worker lists the unchecked launches, and why."

      - alert: NpusanDown
        expr: up{job="npusan"} == 0
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "npusan on {{ $labels.instance }} is not answering"
          description: "Nothing on the node is being checked."
