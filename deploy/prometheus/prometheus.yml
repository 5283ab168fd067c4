# Scrapes Tenantry's masters. Agents and nodes report to those.

global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files:
  - alerts.yml

scrape_configs:
  - job_name: tenantry
    # With TLS, a reader's token from `tenantry certs token`:
    #scheme: https
    #tls_config: { ca_file: tenantry-ca.pem }
    #authorization: { credentials_file: tenantry.token }
    #
    # List standbys too, and leave out the masters that you do not run.
    static_configs:
      - targets:
          - 127.0.0.1:7420 # the controller
          - 127.0.0.1:9870 # the name node
          - 127.0.0.1:8088 # the resource manager
    #
    # To scrape the agents, which then have these series:
    #metric_relabel_configs:
    #  - { source_labels: [__name__], regex: "tenantry_(workflow|resource)_.*", action: drop }

  # Agents that run with --metrics-listen. They take the same scheme and credentials, and with TLS
  # also `server_name: agent.tenantry.invalid` in tls_config.
  #- job_name: tenantry-agents
  #  static_configs:
  #    - targets: [127.0.0.1:7421]
