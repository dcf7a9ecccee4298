global:
  scrape_interval: 5s
  evaluation_interval: 30s

rule_files: [alerts.yml]

scrape_configs:
  # The rules and the dashboards take a job to be one deployment: its scorers and its learner.
  - job_name: fraud-stream
    dns_sd_configs: # Finds every replica of `docker compose up --scale scorer=N`.
      - names: [scorer, learner]
        type: A
        port: 8066
        refresh_interval: 10s
