# Add this file to `rule_files`. `promtool test rules rules_test.yml` tests it.
groups:
  - name: fnpmu-recording
    rules:
      - record: function:fnpmu_calls:rate5m
        expr: sum by (job, target, object, function) (rate(fnpmu_calls_total[5m]))
      - record: function:fnpmu_wall_seconds:rate5m
        expr: sum by (job, target, object, function) (rate(fnpmu_wall_seconds_total[5m]))
      - record: function:fnpmu_cpu_seconds:rate5m
        expr: sum by (job, target, object, function) (rate(fnpmu_cpu_seconds_total[5m]))
      - record: function:fnpmu_self_wall_seconds:rate5m
        expr: sum by (job, target, object, function) (rate(fnpmu_self_wall_seconds_total[5m]))
      - record: function:fnpmu_self_cpu_seconds:rate5m
        expr: sum by (job, target, object, function) (rate(fnpmu_self_cpu_seconds_total[5m]))
      # A name such as cache-misses counts different things on different CPUs, so sums of events keep
      # the label `meaning`. It is empty for an event that is the same everywhere.
      - record: instance_event:fnpmu_meaning:info
        expr: |
          topk by (job, instance, event) (1, group by (job, instance, event, meaning) (last_over_time(fnpmu_event_info[5m])))
            or on (job, instance, event)
          group by (job, instance, event) (last_over_time(fnpmu_events_total[5m]))
      - record: function_event:fnpmu_events:rate5m
        expr: |
          sum by (job, target, object, function, event, meaning) (
            rate(fnpmu_events_total[5m])
              * on (job, instance, event) group_left (meaning) instance_event:fnpmu_meaning:info
          )
      - record: function:fnpmu_wall_seconds_per_call:ratio_rate5m
        expr: function:fnpmu_wall_seconds:rate5m / (function:fnpmu_calls:rate5m > 0)
      # Calls on a host that does not count an event stay out of that event's divisor.
      - record: function_event:fnpmu_events_per_call:ratio_rate5m
        expr: |
          function_event:fnpmu_events:rate5m
            / (sum by (job, target, object, function, event, meaning) (
                 (0 * rate(fnpmu_events_total[5m]) + ignoring (event) group_left () rate(fnpmu_calls_total[5m]))
                   * on (job, instance, event) group_left (meaning) instance_event:fnpmu_meaning:info
               ) > 0)

  # These compare two releases. A series has the build of its `build_id` label, which comes from
  # `split_by`, or else the only build that its object has had on that host for five minutes.
  - name: fnpmu-builds
    rules:
      - record: instance_object:fnpmu_only_build:info
        expr: |
          max by (job, instance, target, object, build_id) (max_over_time(fnpmu_object_info[5m]))
            and on (job, instance, target, object)
          count by (job, instance, target, object) (
            count by (job, instance, target, object, build_id) (max_over_time(fnpmu_object_info[5m]))
          ) == 1
      - record: function_build:fnpmu_calls:rate5m
        expr: |
          sum by (job, target, object, function, build_id) (
            sum without (build_id) (rate(fnpmu_calls_total[5m]))
              * on (job, instance, target, object) group_left (build_id) instance_object:fnpmu_only_build:info
              or ignoring (build_id) (rate(fnpmu_calls_total{build_id!=""}[5m]))
          )
      - record: function_build:fnpmu_wall_seconds:rate5m
        expr: |
          sum by (job, target, object, function, build_id) (
            sum without (build_id) (rate(fnpmu_wall_seconds_total[5m]))
              * on (job, instance, target, object) group_left (build_id) instance_object:fnpmu_only_build:info
              or ignoring (build_id) (rate(fnpmu_wall_seconds_total{build_id!=""}[5m]))
          )
      - record: function_build_event:fnpmu_events:rate5m
        expr: |
          sum by (job, target, object, function, build_id, event, meaning) (
            (
              sum without (build_id) (rate(fnpmu_events_total[5m]))
                * on (job, instance, target, object) group_left (build_id) instance_object:fnpmu_only_build:info
                or ignoring (build_id) (rate(fnpmu_events_total{build_id!=""}[5m]))
            ) * on (job, instance, event) group_left (meaning) instance_event:fnpmu_meaning:info
          )
      - record: function_build_event:fnpmu_calls:rate5m
        expr: |
          sum by (job, target, object, function, build_id, event, meaning) (
            (
              sum without (build_id) (
                0 * rate(fnpmu_events_total[5m]) + ignoring (event) group_left () rate(fnpmu_calls_total[5m])
              )
                * on (job, instance, target, object) group_left (build_id) instance_object:fnpmu_only_build:info
                or ignoring (build_id) (
                0 * rate(fnpmu_events_total{build_id!=""}[5m]) + ignoring (event) group_left () rate(fnpmu_calls_total[5m])
              )
            ) * on (job, instance, event) group_left (meaning) instance_event:fnpmu_meaning:info
          )
      - record: function_build:fnpmu_wall_seconds_per_call:ratio_rate5m
        expr: function_build:fnpmu_wall_seconds:rate5m / (function_build:fnpmu_calls:rate5m > 0)
      - record: function_build_event:fnpmu_events_per_call:ratio_rate5m
        expr: function_build_event:fnpmu_events:rate5m / (function_build_event:fnpmu_calls:rate5m > 0)

  - name: fnpmu-daemon
    rules:
      - alert: FnpmuDown
        expr: up == 0 and on (job, instance) (up{job="fnpmu"} or last_over_time(fnpmu_build_info[1d]))
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "fnpmu on {{ $labels.instance }} cannot be scraped."
      - alert: FnpmuStalled
        expr: changes(fnpmu_last_drain_timestamp_seconds[10m]) == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "fnpmu answers, but its totals are no longer updated. Restart it."
      - alert: FnpmuReloadFailed
        expr: fnpmu_config_last_reload_successful == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "An older configuration is still running. The log says why."
      - alert: FnpmuOverBudget
        expr: |
          rate(fnpmu_overhead_seconds_total[5m])
            > 1.5 * rate(fnpmu_overhead_allowance_seconds_total[5m])
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Probes cost {{ $labels.target }} more than its budget."

  - name: fnpmu-not-measured
    rules:
      - alert: FnpmuEventNotCounting
        expr: fnpmu_event_status{status!~"counting|rotating"} == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.event }} is {{ $labels.status }}. Run fnpmu doctor."
      - alert: FnpmuEventUnverified
        expr: fnpmu_event_unverified == 1
        for: 1h
        labels: {severity: info}
        annotations:
          summary: "{{ $labels.event }} has never moved, so its 0 may be false. Check its code for this CPU."
      - alert: FnpmuTargetAbsent
        expr: fnpmu_target_processes == 0
        for: 15m
        labels: {severity: info}
        annotations:
          summary: "{{ $labels.target }} selects no process."
      - alert: FnpmuPatternUnmatched
        expr: fnpmu_pattern_matches == 0 and on (job, instance, target) fnpmu_target_processes > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.pattern }} matches no function. It may have been renamed or inlined."
      - alert: FnpmuFunctionsSkipped
        expr: fnpmu_skipped_functions > 0
        for: 15m
        labels: {severity: info}
        annotations:
          summary: "{{ $value }} selected functions are not probed. fnpmu list names them."
      # A series of drops starts at its first count, which increase() does not see.
      - alert: FnpmuMapFull
        expr: |
          increase(fnpmu_dropped_calls_total{reason="map_full"}[15m]) > 0
            or (fnpmu_dropped_calls_total{reason="map_full"} > 0
                  unless on (job, instance, target, object, function, reason) fnpmu_dropped_calls_total offset 15m)
        labels: {severity: warning}
        annotations:
          summary: "Calls of {{ $labels.function }} found no room in a BPF map. Select fewer functions."
      # The budget takes probes off on purpose, and allows for the calls that this cuts off.
      - alert: FnpmuCallsDropped
        expr: |
          rate(fnpmu_dropped_calls_total{reason!~"map_full|no_entry|detached"}[10m])
            > on (job, instance, target, object, function) group_left ()
          0.01 * sum by (job, instance, target, object, function) (rate(fnpmu_probed_calls_total[10m]))
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Over 1% of the calls of {{ $labels.function }} are left out: {{ $labels.reason }}."
      - alert: FnpmuCallsCut
        expr: |
          rate(fnpmu_cut_calls_total[10m])
            > on (job, instance, target, object, function) group_left ()
          0.01 * sum by (job, instance, target, object, function) (rate(fnpmu_probed_calls_total[10m]))
        for: 15m
        labels: {severity: info}
        annotations:
          summary: "{{ $labels.function }} is measured only as far as a tail call."
      - alert: FnpmuFunctionNotProbed
        expr: |
          rate(fnpmu_probed_seconds_total[30m]) == 0
            and on (job, instance, target) rate(fnpmu_overhead_seconds_total[30m]) > 0
        for: 15m
        labels: {severity: info}
        annotations:
          summary: "{{ $labels.function }} has not been probed for a while: its code is gone, or the budget is too small."
      # One lower bound makes the average infinite for five minutes, which is too short to fire.
      - alert: FnpmuCallsUncertain
        expr: avg_over_time(fnpmu_calls_relative_error[5m]) > 0.1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The calls of {{ $labels.function }} are a lower bound, or uncertain by over 10%. Raise max_overhead, or select less."
      # An event that windows see in under one call of twenty is uncertain by much of itself, but is
      # known to be rare.
      - alert: FnpmuEventsUncertain
        expr: |
          (avg_over_time(fnpmu_events_relative_error[5m]) > 0.1
             unless on (job, instance, target, object, function, event)
               sum by (job, instance, target, object, function, event) (rate(fnpmu_events_total[5m]))
                 <= ignoring (event) group_left ()
               0.05 * sum by (job, instance, target, object, function) (rate(fnpmu_calls_total[5m])))
            or avg_over_time(fnpmu_events_relative_error[5m]) == +Inf
        for: 10m
        labels: {severity: info}
        annotations:
          summary: "{{ $labels.event }} in {{ $labels.function }} is stale, a lower bound, or uncertain by over 10%. Raise max_overhead, or select less."
      - alert: FnpmuLateAttaches
        expr: increase(fnpmu_late_attaches_total[10m]) > 100
        for: 15m
        labels: {severity: info}
        annotations:
          summary: "New processes of {{ $labels.target }} often run before their probes. Select them by exe."
      - alert: FnpmuSeriesDropped
        expr: fnpmu_dropped_series > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} series are not exported. Raise max_series, or select less."
      - alert: FnpmuSplitOverflow
        expr: rate(fnpmu_split_overflow_calls_total[10m]) > 0
        for: 15m
        labels: {severity: info}
        annotations:
          summary: "A split_by label of {{ $labels.target }} has too many values, so some calls are under (other)."
