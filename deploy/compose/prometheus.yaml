global:
  scrape_interval: 5s
  evaluation_interval: 15s

rule_files: [alerts.yaml]

# The dashboard and the alerts select by these job names and by the label `release`. A service's DNS
# name resolves to all of its containers.
scrape_configs:
  - job_name: tandem-router
    # Without a credential, the router leaves cost and revenue out.
    authorization: {credentials_file: /run/secrets/metrics-token}
    dns_sd_configs: [{names: [router], type: A, port: 8000, refresh_interval: 5s}]
    relabel_configs: [{target_label: release, replacement: tandem}]
  - job_name: tandem-rank
    dns_sd_configs: [{names: [prefill, decode], type: A, port: 9101, refresh_interval: 5s}]
    relabel_configs: [{target_label: release, replacement: tandem}]
