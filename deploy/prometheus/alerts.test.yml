# For `promtool test rules`. Each alert is silent in a state that is nearly bad, and then fires.
# Samples are a minute apart, and `0x9` is ten of them.

rule_files: [alerts.yml]
evaluation_interval: 1m

tests:
  - name: a master restarts, and later dies
    interval: 1m
    input_series:
      - series: up{job="tenantry", instance="m1"}
        values: 1 0 1 1 1 0x9
      - series: up{job="other", instance="x"}
        values: 0x15
    alert_rule_test:
      - { alertname: TenantryMasterDown, eval_time: 4m }
      - alertname: TenantryMasterDown
        eval_time: 8m
        exp_alerts:
          - exp_labels: { severity: warning, job: tenantry, instance: m1 }
            exp_annotations:
              summary: "m1 does not answer."

  - name: the lead passes on, and later nobody takes it
    interval: 1m
    input_series:
      - series: tenantry_leader{daemon="controller", instance="m1"}
        values: 1 1 0x9
      - series: tenantry_leader{daemon="controller", instance="m2"}
        values: 0 0 0 1 1 1 0x5
    alert_rule_test:
      - { alertname: TenantryNoLeader, eval_time: 5m }
      - alertname: TenantryNoLeader
        eval_time: 8m
        exp_alerts:
          - exp_labels: { severity: critical, daemon: controller }
            exp_annotations:
              summary: "No controller leads. See `tenantry status`."

  - name: the only master of its kind goes away
    interval: 1m
    input_series:
      - series: tenantry_leader{daemon="name-node", instance="m1"}
        values: 1x4 stale
    alert_rule_test:
      - { alertname: TenantryNoLeader, eval_time: 4m }
      - alertname: TenantryNoLeader
        eval_time: 30m
        exp_alerts:
          - exp_labels: { severity: critical, daemon: name-node }
            exp_annotations:
              summary: "No name-node leads. See `tenantry status`."

  - name: a standby trails a little, and later loses its journal
    interval: 1m
    input_series:
      - series: tenantry_journal_index{daemon="name-node", instance="m1"}
        values: 100+100x25
      - series: tenantry_journal_index{daemon="name-node", instance="m2"}
        values: 50+100x9 950x15
      - series: tenantry_journal_reachable{daemon="name-node", instance="m2"}
        values: 1x9 0x15
    alert_rule_test:
      - { alertname: TenantryJournalUnreachable, eval_time: 9m }
      - alertname: TenantryJournalUnreachable
        eval_time: 12m
        exp_alerts:
          - exp_labels: { severity: critical, daemon: name-node, instance: m2 }
            exp_annotations:
              summary: "The name-node at m2 cannot reach its journal."
      - { alertname: TenantryStandbyBehind, eval_time: 12m }
      - alertname: TenantryStandbyBehind
        eval_time: 20m
        exp_alerts:
          - exp_labels: { severity: warning, daemon: name-node, instance: m2 }
            exp_annotations:
              summary: "The name-node at m2 is over two minutes behind."

  - name: a certificate has two weeks and five minutes left
    interval: 1m
    input_series:
      - series: tenantry_certificate_expiry_timestamp_seconds{instance="m1"}
        values: 1209900x9
    alert_rule_test:
      - { alertname: TenantryCertificateExpiring, eval_time: 4m }
      - alertname: TenantryCertificateExpiring
        eval_time: 6m
        exp_alerts:
          - exp_labels: { severity: warning, instance: m1 }
            exp_annotations:
              summary: "The certificate of m1 expires within two weeks."

  - name: an agent restarts, and later stays away
    interval: 1m
    input_series:
      - series: tenantry_agents
        values: 3 2 3x7 2x9
      - series: tenantry_limits{enforced="false"}
        values: 0 1 0x7 1x9
      - series: tenantry_limits{enforced="true"}
        values: 4x20
    alert_rule_test:
      - { alertname: TenantryAgentsLost, eval_time: 9m }
      - alertname: TenantryAgentsLost
        eval_time: 16m
        exp_alerts:
          - exp_labels: { severity: warning }
            exp_annotations:
              summary: "Fewer agents report than within the last hour. Nothing is throttled on a host without one."
      - { alertname: TenantryLimitNotEnforced, eval_time: 9m }
      - alertname: TenantryLimitNotEnforced
        eval_time: 16m
        exp_alerts:
          - exp_labels: { severity: warning }
            exp_annotations:
              summary: "Limits that are not enforced: 1. `tenantry limit list` says why."

  - name: a target is missed now and then, and later always
    interval: 1m
    input_series:
      - series: tenantry_slo_target_seconds{workflow="web", statistic="p99"}
        values: 0.05x25
      - series: tenantry_slo_latency_seconds{workflow="web", statistic="p99"}
        values: 0.04 0.04 0.04 0.9 0.04 0.04 0.04 0.9 0.04 0.04 0.06x15
    alert_rule_test:
      - { alertname: TenantrySloMissed, eval_time: 10m }
      - alertname: TenantrySloMissed
        eval_time: 20m
        exp_alerts:
          - exp_labels: { severity: warning, workflow: web, statistic: p99 }
            exp_annotations:
              summary: "web mostly misses its latency target. See `tenantry explain`."

  - name: one workflow's callers get no reply, and another speaks gRPC
    interval: 1m
    input_series:
      - series: tenantry_slo_target_seconds{workflow="web", statistic="p99"}
        values: 0.05x25
      - series: tenantry_slo_latency_seconds{workflow="web", statistic="p99"}
        values: 0.01x25
      - series: tenantry_slo_state{workflow="web", statistic="p99", state="missed"}
        values: _x10 1x15
      - series: tenantry_slo_state{workflow="api", statistic="p99", state="unmeasured"}
        values: _x10 1x15
    alert_rule_test:
      - { alertname: TenantrySloMissed, eval_time: 12m }
      - { alertname: TenantrySloUnmeasured, eval_time: 12m }
      - alertname: TenantrySloMissed
        eval_time: 20m
        exp_alerts:
          - exp_labels: { severity: warning, workflow: web, statistic: p99 }
            exp_annotations:
              summary: "web mostly misses its latency target. See `tenantry explain`."
      - alertname: TenantrySloUnmeasured
        eval_time: 20m
        exp_alerts:
          - exp_labels: { severity: warning, workflow: api, statistic: p99 }
            exp_annotations:
              summary: "The requests of api cannot be timed, so no policy protects it. `tenantry policy show` says why."

  - name: one target has a misspelt name, and another is idle after its first requests
    interval: 1m
    input_series:
      - series: tenantry_slo_has_data{workflow="ngnix", statistic="p99"}
        values: 0x25
      - series: tenantry_slo_has_data{workflow="web", statistic="p99"}
        values: 0x3 1x22
    alert_rule_test:
      - { alertname: TenantrySloHasNoData, eval_time: 10m }
      - alertname: TenantrySloHasNoData
        eval_time: 20m
        exp_alerts:
          - exp_labels: { severity: warning, workflow: ngnix, statistic: p99 }
            exp_annotations:
              summary: "No request of ngnix has been seen, so its target does nothing. `tenantry status` checks the name."

  - name: a name node starts, and at its next start lacks a data node
    interval: 1m
    input_series:
      - series: tenantry_store_safe_mode
        values: 1 1 0x7 1x15
      - series: tenantry_store_missing_blocks
        values: 900 0x8 7x15
      - series: tenantry_store_dead_nodes
        values: 0x9 1x15
    alert_rule_test:
      - { alertname: TenantrySafeMode, eval_time: 15m }
      - alertname: TenantrySafeMode
        eval_time: 21m
        exp_alerts:
          - exp_labels: { severity: critical }
            exp_annotations:
              summary: "The store is in safe mode, and takes no writes."
      - { alertname: TenantryBlocksMissing, eval_time: 9m }
      - alertname: TenantryBlocksMissing
        eval_time: 13m
        exp_alerts:
          - exp_labels: { severity: critical }
            exp_annotations:
              summary: "Blocks with no healthy replica: 7. See `tenantry fs fsck`."
      - { alertname: TenantryDataNodeDead, eval_time: 9m }
      - alertname: TenantryDataNodeDead
        eval_time: 16m
        exp_alerts:
          - exp_labels: { severity: warning }
            exp_annotations:
              summary: "Dead data nodes: 1. See `tenantry fs df`."

  - name: a long repair goes well until the disks fill up
    interval: 1m
    input_series:
      - series: tenantry_store_under_replicated_blocks
        values: 500-10x39 100x40
      - series: tenantry_store_available_bytes
        values: 11x39 5x40
      - series: tenantry_store_capacity_bytes
        values: 100x80
    alert_rule_test:
      - { alertname: TenantryRepairStalled, eval_time: 45m }
      - alertname: TenantryRepairStalled
        eval_time: 75m
        exp_alerts:
          - exp_labels: { severity: warning }
            exp_annotations:
              summary: "Blocks with too few replicas: 100, and they are not getting fewer."
      - { alertname: TenantryStoreNearlyFull, eval_time: 39m }
      - alertname: TenantryStoreNearlyFull
        eval_time: 55m
        exp_alerts:
          - exp_labels: { severity: warning }
            exp_annotations:
              summary: "The store has 5% of its disks left."

  - name: jobs wait behind others, and later the only node dies
    interval: 1m
    input_series:
      - series: tenantry_scheduler_waiting_jobs
        values: 2x30
      - series: tenantry_scheduler_running_jobs
        values: 1x14 0x15
      - series: tenantry_scheduler_dead_nodes
        values: 0x14 1x15
    alert_rule_test:
      - { alertname: TenantryJobsStuck, eval_time: 14m }
      - alertname: TenantryJobsStuck
        eval_time: 26m
        exp_alerts:
          - exp_labels: { severity: warning }
            exp_annotations:
              summary: "Jobs that wait while none runs: 2."
      - { alertname: TenantryNodeManagerDead, eval_time: 14m }
      - alertname: TenantryNodeManagerDead
        eval_time: 21m
        exp_alerts:
          - exp_labels: { severity: warning }
            exp_annotations:
              summary: "Dead node managers: 1. See `tenantry job cluster`."
