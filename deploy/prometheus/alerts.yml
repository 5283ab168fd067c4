# Alerts for one cluster, whose masters are scraped as the job `tenantry`.

groups:
  - name: tenantry-masters
    rules:
      - alert: TenantryMasterDown
        expr: up{job="tenantry"} == 0
        for: 2m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} does not answer."
      - alert: TenantryNoLeader
        # The second part remembers a kind of master of which all have gone.
        expr: |
          max by (daemon) (tenantry_leader) == 0
          or (0 * max by (daemon) (max_over_time(tenantry_leader[1d])) unless on (daemon) tenantry_leader)
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "No {{ $labels.daemon }} leads. See `tenantry status`."
      - alert: TenantryJournalUnreachable
        expr: tenantry_journal_reachable == 0
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "The {{ $labels.daemon }} at {{ $labels.instance }} cannot reach its journal."
      - alert: TenantryStandbyBehind
        expr: tenantry_journal_index < on (daemon) group_left max by (daemon) (tenantry_journal_index offset 2m)
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "The {{ $labels.daemon }} at {{ $labels.instance }} is over two minutes behind."
      - alert: TenantryCertificateExpiring
        expr: tenantry_certificate_expiry_timestamp_seconds - time() < 14 * 86400
        labels: { severity: warning }
        annotations:
          summary: "The certificate of {{ $labels.instance }} expires within two weeks."

  - name: tenantry-limits
    rules:
      - alert: TenantryAgentsLost
        expr: max(tenantry_agents) < max(max_over_time(tenantry_agents[1h]))
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "Fewer agents report than within the last hour. Nothing is throttled on a host without one."
      - alert: TenantryLimitNotEnforced
        expr: max(tenantry_limits{enforced="false"}) > 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "Limits that are not enforced: {{ $value }}. `tenantry limit list` says why."
      - alert: TenantrySloMissed
        # The policy holds latency just below its target, so single seconds above it are expected.
        expr: |
          max by (workflow, statistic) (quantile_over_time(0.5, tenantry_slo_latency_seconds[5m]))
          > max by (workflow, statistic) (tenantry_slo_target_seconds)
          or max by (workflow, statistic) (
            count_over_time(tenantry_slo_state{state="missed"}[5m])
            / ignoring (state) count_over_time(tenantry_slo_target_seconds[5m])
          ) > 0.5
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.workflow }} mostly misses its latency target. See `tenantry explain`."
      - alert: TenantrySloUnmeasured
        expr: max by (workflow, statistic) (tenantry_slo_state{state="unmeasured"})
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "The requests of {{ $labels.workflow }} cannot be timed, so no policy protects it. `tenantry policy show` says why."
      - alert: TenantrySloHasNoData
        expr: max by (workflow, statistic) (tenantry_slo_has_data) == 0
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "No request of {{ $labels.workflow }} has been seen, so its target does nothing. `tenantry status` checks the name."

  - name: tenantry-store
    rules:
      - alert: TenantryBlocksMissing
        expr: max(tenantry_store_missing_blocks) > 0
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: "Blocks with no healthy replica: {{ $value }}. See `tenantry fs fsck`."
      - alert: TenantryRepairStalled
        expr: |
          max(tenantry_store_under_replicated_blocks) > 0
          and max(tenantry_store_under_replicated_blocks) >= max(tenantry_store_under_replicated_blocks offset 10m)
        for: 20m
        labels: { severity: warning }
        annotations:
          summary: "Blocks with too few replicas: {{ $value }}, and they are not getting fewer."
      - alert: TenantrySafeMode
        expr: max(tenantry_store_safe_mode) == 1
        for: 10m
        labels: { severity: critical }
        annotations:
          summary: "The store is in safe mode, and takes no writes."
      - alert: TenantryDataNodeDead
        expr: max(tenantry_store_dead_nodes) > 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "Dead data nodes: {{ $value }}. See `tenantry fs df`."
      - alert: TenantryStoreNearlyFull
        expr: max(tenantry_store_available_bytes / tenantry_store_capacity_bytes) < 0.1
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "The store has {{ $value | humanizePercentage }} of its disks left."

  - name: tenantry-scheduler
    rules:
      - alert: TenantryNodeManagerDead
        expr: max(tenantry_scheduler_dead_nodes) > 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "Dead node managers: {{ $value }}. See `tenantry job cluster`."
      - alert: TenantryJobsStuck
        expr: max(tenantry_scheduler_waiting_jobs) > 0 and max(tenantry_scheduler_running_jobs) == 0
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "Jobs that wait while none runs: {{ $value }}."
