# After a change:
#   fnpmu serve --config.file=/etc/fnpmu/fnpmu.yml --config.check && systemctl reload fnpmu

# Without this line: cycles, instructions, cache and branch misses, or software events where
# there is no PMU. `fnpmu events` lists those that count here.
# events: [cycles, instructions, dTLB-load-misses]

# The most that probes may cost each target.
max_overhead: 1%

targets:
  # An example to replace. A target that is not running costs nothing, and is waited for.
  - name: example
    comm: my-server  # or pid, exe, cgroup, unit, container
    # `fnpmu list` shows what a pattern selects.
    functions: [handle_request, "parse_*"]
    labels: {tier: web}
