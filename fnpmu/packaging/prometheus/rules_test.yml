rule_files: [rules.yml]
evaluation_interval: 1m
group_eval_order: [fnpmu-recording, fnpmu-builds, fnpmu-daemon, fnpmu-not-measured]

tests:
  - name: ratios are of sums, over the hosts that count the event
    interval: 1m
    input_series:
      - {series: 'fnpmu_calls_total{instance="a", function="f"}', values: 0+60x10}
      - {series: 'fnpmu_calls_total{instance="b", function="f"}', values: 0+180x10}
      - {series: 'fnpmu_calls_total{instance="a", function="idle"}', values: 5+0x10}
      - {series: 'fnpmu_wall_seconds_total{instance="a", function="f"}', values: 0+60x10}
      - {series: 'fnpmu_wall_seconds_total{instance="b", function="f"}', values: 0+60x10}
      - {series: 'fnpmu_cpu_seconds_total{instance="a", function="f"}', values: 0+15x10}
      - {series: 'fnpmu_self_wall_seconds_total{instance="a", function="f"}', values: 0+30x10}
      - {series: 'fnpmu_self_cpu_seconds_total{instance="a", function="f"}', values: 0+7.5x10}
      - {series: 'fnpmu_events_total{instance="a", function="f", event="e"}', values: 0+480x10}
      - {series: 'fnpmu_events_total{instance="a", function="idle", event="e"}', values: 9+0x10}
    promql_expr_test:
      - expr: sum(function:fnpmu_calls:rate5m)
        eval_time: 10m
        exp_samples: [{value: 4}]
      - expr: sum(function:fnpmu_wall_seconds:rate5m)
        eval_time: 10m
        exp_samples: [{value: 2}]
      - expr: sum(function:fnpmu_cpu_seconds:rate5m)
        eval_time: 10m
        exp_samples: [{value: 0.25}]
      - expr: sum(function:fnpmu_self_wall_seconds:rate5m)
        eval_time: 10m
        exp_samples: [{value: 0.5}]
      - expr: sum(function:fnpmu_self_cpu_seconds:rate5m)
        eval_time: 10m
        exp_samples: [{value: 0.125}]
      - expr: sum(function_event:fnpmu_events:rate5m)
        eval_time: 10m
        exp_samples: [{value: 8}]
      - expr: sum(function:fnpmu_wall_seconds_per_call:ratio_rate5m)
        eval_time: 10m
        exp_samples: [{value: 0.5}]
      - expr: sum by (function, event) (function_event:fnpmu_events_per_call:ratio_rate5m)
        eval_time: 10m
        exp_samples: [{labels: '{function="f", event="e"}', value: 8}]

  - name: builds are told apart by their label, or by their host
    interval: 1m
    input_series:
      - {series: 'fnpmu_object_info{instance="old", build_id="1"}', values: 1+0x10}
      - {series: 'fnpmu_calls_total{instance="old"}', values: 0+60x10}
      - {series: 'fnpmu_wall_seconds_total{instance="old"}', values: 0+60x10}
      - {series: 'fnpmu_events_total{instance="old", event="e"}', values: 0+600x10}

      - {series: 'fnpmu_object_info{instance="both", build_id="1"}', values: 1+0x10}
      - {series: 'fnpmu_object_info{instance="both", build_id="2"}', values: 1+0x10}
      - {series: 'fnpmu_calls_total{instance="both", build_id="1"}', values: 0+60x10}
      - {series: 'fnpmu_wall_seconds_total{instance="both", build_id="1"}', values: 0+60x10}
      - {series: 'fnpmu_events_total{instance="both", build_id="1", event="e"}', values: 0+600x10}
      - {series: 'fnpmu_calls_total{instance="both", build_id="2"}', values: 0+60x10}
      - {series: 'fnpmu_wall_seconds_total{instance="both", build_id="2"}', values: 0+180x10}
      - {series: 'fnpmu_events_total{instance="both", build_id="2", event="e"}', values: 0+1800x10}

      - {series: 'fnpmu_object_info{instance="no event", build_id="2"}', values: 1+0x10}
      - {series: 'fnpmu_calls_total{instance="no event"}', values: 0+60x10}
      - {series: 'fnpmu_wall_seconds_total{instance="no event"}', values: 0+180x10}
    promql_expr_test:
      - expr: round(sum by (build_id) (instance_object:fnpmu_only_build:info))
        eval_time: 10m
        exp_samples: [{labels: '{build_id="1"}', value: 1}, {labels: '{build_id="2"}', value: 1}]
      - expr: round(sum by (build_id) (function_build:fnpmu_calls:rate5m))
        eval_time: 10m
        exp_samples: [{labels: '{build_id="1"}', value: 2}, {labels: '{build_id="2"}', value: 2}]
      - expr: round(sum by (build_id) (function_build:fnpmu_wall_seconds:rate5m))
        eval_time: 10m
        exp_samples: [{labels: '{build_id="1"}', value: 2}, {labels: '{build_id="2"}', value: 6}]
      - expr: round(sum by (build_id) (function_build:fnpmu_wall_seconds_per_call:ratio_rate5m))
        eval_time: 10m
        exp_samples: [{labels: '{build_id="1"}', value: 1}, {labels: '{build_id="2"}', value: 3}]
      - expr: round(sum by (build_id) (function_build_event:fnpmu_events:rate5m))
        eval_time: 10m
        exp_samples: [{labels: '{build_id="1"}', value: 20}, {labels: '{build_id="2"}', value: 30}]
      - expr: round(sum by (build_id) (function_build_event:fnpmu_calls:rate5m))
        eval_time: 10m
        exp_samples: [{labels: '{build_id="1"}', value: 2}, {labels: '{build_id="2"}', value: 1}]
      - expr: round(sum by (build_id) (function_build_event:fnpmu_events_per_call:ratio_rate5m))
        eval_time: 10m
        exp_samples: [{labels: '{build_id="1"}', value: 10}, {labels: '{build_id="2"}', value: 30}]

  - name: each alert fires for the host with its fault, and none for a healthy one
    interval: 1m
    input_series:
      - {series: 'up{instance="well"}', values: 1+0x30}
      - {series: 'fnpmu_build_info{instance="well"}', values: 1+0x30}
      - {series: 'fnpmu_last_drain_timestamp_seconds{instance="well"}', values: 0+60x30}
      - {series: 'fnpmu_config_last_reload_successful{instance="well"}', values: 1+0x30}
      - {series: 'fnpmu_overhead_seconds_total{instance="well"}', values: 0+1x30}
      - {series: 'fnpmu_overhead_allowance_seconds_total{instance="well"}', values: 0+1x30}
      - {series: 'fnpmu_event_status{instance="well", status="rotating"}', values: 1+0x30}
      - {series: 'fnpmu_target_processes{instance="well"}', values: 2+0x30}
      - {series: 'fnpmu_pattern_matches{instance="well", pattern="f"}', values: 1+0x30}
      - {series: 'fnpmu_probed_calls_total{instance="well"}', values: 0+1000x30}
      - {series: 'fnpmu_probed_seconds_total{instance="well"}', values: 0+1x30}
      - {series: 'fnpmu_dropped_calls_total{instance="well", reason="detached"}', values: 0+500x30}
      - {series: 'fnpmu_dropped_calls_total{instance="well", reason="unwound"}', values: 0+1x30}
      - {series: 'fnpmu_dropped_calls_total{instance="well", reason="map_full"}', values: 3+0x30}
      - {series: 'fnpmu_cut_calls_total{instance="well"}', values: 0+1x30}
      - {series: 'fnpmu_late_attaches_total{instance="well"}', values: 0+1x30}
      - {series: 'fnpmu_dropped_series{instance="well"}', values: 0+0x30}
      - {series: 'fnpmu_split_overflow_calls_total{instance="well"}', values: 4+0x30}
      - {series: 'up{instance="another exporter"}', values: 0+0x30}

      - {series: 'up{instance="gone"}', values: 1 1 0+0x28}
      - {series: 'fnpmu_build_info{instance="gone"}', values: 1 1 stale}
      - {series: 'up{instance="never", job="fnpmu"}', values: 0+0x30}
      - {series: 'fnpmu_target_processes{instance="empty"}', values: 0+0x30}
      - {series: 'fnpmu_pattern_matches{instance="empty", pattern="f"}', values: 0+0x30}
      - {series: 'fnpmu_dropped_calls_total{instance="once", reason="map_full"}', values: _x25 7+0x5}

      - {series: 'fnpmu_last_drain_timestamp_seconds{instance="ill"}', values: 60+0x30}
      - {series: 'fnpmu_config_last_reload_successful{instance="ill"}', values: 0+0x30}
      - {series: 'fnpmu_overhead_seconds_total{instance="ill"}', values: 0+2x30}
      - {series: 'fnpmu_overhead_allowance_seconds_total{instance="ill"}', values: 0+1x30}
      - {series: 'fnpmu_event_status{instance="ill", status="lost"}', values: 1+0x30}
      - {series: 'fnpmu_target_processes{instance="ill"}', values: 2+0x30}
      - {series: 'fnpmu_pattern_matches{instance="ill", pattern="f"}', values: 0+0x30}
      - {series: 'fnpmu_skipped_functions{instance="ill"}', values: 1+0x30}
      - {series: 'fnpmu_probed_calls_total{instance="ill"}', values: 0+1000x30}
      - {series: 'fnpmu_probed_seconds_total{instance="ill"}', values: 1+0x30}
      - {series: 'fnpmu_dropped_calls_total{instance="ill", reason="unwound"}', values: 0+20x30}
      - {series: 'fnpmu_dropped_calls_total{instance="ill", reason="map_full"}', values: 0+1x30}
      - {series: 'fnpmu_cut_calls_total{instance="ill"}', values: 0+20x30}
      - {series: 'fnpmu_late_attaches_total{instance="ill"}', values: 0+60x30}
      - {series: 'fnpmu_dropped_series{instance="ill"}', values: 9+0x30}
      - {series: 'fnpmu_split_overflow_calls_total{instance="ill"}', values: 0+1x30}
    promql_expr_test:
      - expr: count by (alertname, instance) (ALERTS{alertstate="firing"})
        eval_time: 30m
        exp_samples:
          - {labels: '{alertname="FnpmuDown", instance="gone"}', value: 1}
          - {labels: '{alertname="FnpmuDown", instance="never"}', value: 1}
          - {labels: '{alertname="FnpmuTargetAbsent", instance="empty"}', value: 1}
          - {labels: '{alertname="FnpmuMapFull", instance="once"}', value: 1}
          - {labels: '{alertname="FnpmuStalled", instance="ill"}', value: 1}
          - {labels: '{alertname="FnpmuReloadFailed", instance="ill"}', value: 1}
          - {labels: '{alertname="FnpmuOverBudget", instance="ill"}', value: 1}
          - {labels: '{alertname="FnpmuEventNotCounting", instance="ill"}', value: 1}
          - {labels: '{alertname="FnpmuPatternUnmatched", instance="ill"}', value: 1}
          - {labels: '{alertname="FnpmuFunctionsSkipped", instance="ill"}', value: 1}
          - {labels: '{alertname="FnpmuMapFull", instance="ill"}', value: 1}
          - {labels: '{alertname="FnpmuCallsDropped", instance="ill"}', value: 1}
          - {labels: '{alertname="FnpmuCallsCut", instance="ill"}', value: 1}
          - {labels: '{alertname="FnpmuFunctionNotProbed", instance="ill"}', value: 1}
          - {labels: '{alertname="FnpmuLateAttaches", instance="ill"}', value: 1}
          - {labels: '{alertname="FnpmuSeriesDropped", instance="ill"}', value: 1}
          - {labels: '{alertname="FnpmuSplitOverflow", instance="ill"}', value: 1}

  - name: a number that cannot be trusted fires, and a good estimate or one bad moment does not
    interval: 1m
    input_series:
      - {series: 'fnpmu_calls_relative_error{function="exact"}', values: 0+0x15}
      - {series: 'fnpmu_calls_relative_error{function="good"}', values: 0.03+0x15}
      - {series: 'fnpmu_calls_relative_error{function="once"}', values: 0+0x11 Inf 0+0x2}
      - {series: 'fnpmu_calls_relative_error{function="vague"}', values: 0.3+0x15}
      - {series: 'fnpmu_calls_relative_error{function="bursts"}', values: Inf 0 0 Inf 0 0 Inf 0 0 Inf 0 0 Inf 0 0 Inf}

      - {series: 'fnpmu_events_relative_error{function="good", event="e"}', values: 0.03+0x15}
      - {series: 'fnpmu_events_relative_error{function="vague", event="e"}', values: 0.3+0x15}
      - {series: 'fnpmu_events_total{function="vague", event="e", comm="a"}', values: 0+9x15}
      - {series: 'fnpmu_events_total{function="vague", event="e", comm="b"}', values: 5+0x15}
      - {series: 'fnpmu_events_relative_error{function="never", event="e"}', values: 1+0x15}
      - {series: 'fnpmu_events_total{function="never", event="e"}', values: 0+0x15}
      - {series: 'fnpmu_calls_total{function="never"}', values: 0+0x15}
      - {series: 'fnpmu_calls_total{function="vague"}', values: 0+60x15}
      - {series: 'fnpmu_calls_total{function="rare"}', values: 0+6000x15}
      - {series: 'fnpmu_events_total{function="rare", event="e"}', values: 0+9x15}
      - {series: 'fnpmu_events_relative_error{function="rare", event="e"}', values: 1+0x15}
      - {series: 'fnpmu_events_relative_error{function="stale", event="e"}', values: Inf Inf Inf Inf Inf Inf Inf Inf Inf Inf Inf Inf Inf Inf Inf Inf}
      - {series: 'fnpmu_events_total{function="stale", event="e"}', values: 7+0x15}
    promql_expr_test:
      - expr: count by (alertname, function) (ALERTS{alertstate="firing"})
        eval_time: 15m
        exp_samples:
          - {labels: '{alertname="FnpmuCallsUncertain", function="vague"}', value: 1}
          - {labels: '{alertname="FnpmuCallsUncertain", function="bursts"}', value: 1}
          - {labels: '{alertname="FnpmuEventsUncertain", function="vague"}', value: 1}
          - {labels: '{alertname="FnpmuEventsUncertain", function="stale"}', value: 1}

  - name: unlike events of one name are not added up
    interval: 1m
    input_series:
      - {series: 'fnpmu_calls_total{instance="intel", function="f"}', values: 0+60x70}
      - {series: 'fnpmu_calls_total{instance="zen", function="f"}', values: 0+60x70}
      - {series: 'fnpmu_events_total{instance="intel", function="f", event="e"}', values: 0+120x70}
      - {series: 'fnpmu_events_total{instance="zen", function="f", event="e"}', values: 0+480x70}
      - {series: 'fnpmu_event_info{instance="intel", event="e", meaning="L3"}', values: 1x70}
      - {series: 'fnpmu_event_info{instance="zen", event="e", meaning="L2"}', values: 1x70}
      - {series: 'fnpmu_object_info{instance="intel", build_id="aa"}', values: 1x70}
      - {series: 'fnpmu_object_info{instance="zen", build_id="aa"}', values: 1x70}
      - {series: 'fnpmu_event_unverified{instance="zen", event="rfe"}', values: 1x70}
    promql_expr_test:
      - expr: count(instance_event:fnpmu_meaning:info)
        eval_time: 10m
        exp_samples: [{value: 2}]
      - expr: max by (meaning) (function_event:fnpmu_events_per_call:ratio_rate5m)
        eval_time: 10m
        exp_samples: &by_meaning
          - {labels: '{meaning="L3"}', value: 2}
          - {labels: '{meaning="L2"}', value: 8}
      - expr: max by (meaning) (function_build_event:fnpmu_events_per_call:ratio_rate5m)
        eval_time: 10m
        exp_samples: *by_meaning
    alert_rule_test:
      - alertname: FnpmuEventUnverified
        eval_time: 65m
        exp_alerts:
          - exp_labels: {severity: info, instance: zen, event: rfe}
            exp_annotations:
              summary: "rfe has never moved, so its 0 may be false. Check its code for this CPU."
