# Alerts on what `hexling fleet --prometheus` exports. Name this file under rule_files in prometheus.yml.
groups:
  - name: hexling
    rules:
      - alert: HexlingFleetUnseen
        expr: absent(hexling_fleet_broker_connected == 1)
        for: 5m
        labels: { severity: critical }
        annotations: { summary: "The exporter is down, or cannot reach the broker." }
      - alert: HexlingDeviceLost
        expr: hexling_fleet_state{state=~"lost|silent"} and on (job, instance) hexling_fleet_broker_connected == 1
        for: 15m
        labels: { severity: warning }
        annotations: { summary: "{{ $labels.device }} is {{ $labels.state }}." }
      - alert: HexlingDeviceNotReady
        expr: hexling_fleet_state{state="starting"} or hexling_fleet_paused == 1
        for: 30m
        labels: { severity: warning }
        annotations: { summary: "{{ $labels.device }} is connected, and answers no prompts." }
      - alert: HexlingDeviceBehind
        expr: hexling_fleet_behind > 0 and hexling_fleet_up == 1
        for: 6h
        labels: { severity: warning }
        annotations: { summary: "{{ $labels.device }} has not followed a change. See hexling fleet --behind." }
      - alert: HexlingAcceleratorUnused
        expr: hexling_fleet_fallbacks > 0 and hexling_fleet_up == 1
        for: 1h
        labels: { severity: warning }
        annotations: { summary: "{{ $labels.device }} has fallen back from an accelerator." }
      - alert: HexlingRequestsFailing
        expr: |
          sum without (code) (rate(hexling_fleet_errors_total{code=~"backend_failed|out_of_memory|internal|interrupted|timeout"}[15m]))
            > 0.1 * rate(hexling_fleet_answers_total[15m])
        for: 15m
        labels: { severity: warning }
        annotations: { summary: "{{ $labels.device }} fails more than one request for every ten that it answers." }
      - alert: HexlingMessageExpiring
        expr: hexling_fleet_expiry_timestamp_seconds - time() < 7 * 86400
        labels: { severity: warning }
        annotations: { summary: "New boards will refuse {{ $labels.topic }} within a week. Run hexling resign." }
