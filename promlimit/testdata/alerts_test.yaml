# For promtool test rules. Every series is scraped once a minute.
rule_files: [../alerts.yaml]
evaluation_interval: 15s
tests:
  - name: an outage from minute 5 to minute 15
    interval: 1m
    input_series:
      - series: ratelimit_degraded_decisions_total{job="api", route="POST /reports"}
        values: 0x4 60+60x10 660x10
    alert_rule_test:
      - {eval_time: 4m, alertname: RateLimiterDegraded}
      - &degraded
        eval_time: 10m
        alertname: RateLimiterDegraded
        exp_alerts:
          - exp_labels: {job: api}
            exp_annotations:
              summary: Redis is failing, so the outage policy decides. The service's log has the cause.
      - {<<: *degraded, eval_time: 14m45s}
      - {eval_time: 19m, alertname: RateLimiterDegraded}

  - name: one lost reply
    interval: 1m
    input_series:
      - series: ratelimit_degraded_decisions_total{job="api", route="POST /reports"}
        values: 0x4 3x10
    alert_rule_test:
      - {eval_time: 7m, alertname: RateLimiterDegraded}
      - {eval_time: 8m, alertname: RateLimiterDegraded}
      - {eval_time: 9m, alertname: RateLimiterDegraded}

  - name: a failover that two scrapes see
    interval: 1m
    input_series:
      - series: ratelimit_degraded_decisions_total{job="api", route="POST /reports"}
        values: 0x4 100 200x10
    alert_rule_test:
      - {eval_time: 8m, alertname: RateLimiterDegraded}
      - {eval_time: 9m, alertname: RateLimiterDegraded}
      - {eval_time: 10m, alertname: RateLimiterDegraded}

  - name: refusals and errors count, and dry runs do not
    interval: 1m
    input_series:
      - {series: 'ratelimit_decisions_total{job="api", route="a", outcome="allowed"}', values: 0+70x20}
      - {series: 'ratelimit_decisions_total{job="api", route="a", outcome="refused"}', values: 0+20x20}
      - {series: 'ratelimit_decisions_total{job="api", route="a", outcome="error"}', values: 0+10x20}
      - {series: 'ratelimit_decisions_total{job="api", route="a", outcome="would_refuse"}', values: 0+70x20}
      - {series: 'ratelimit_decisions_total{job="api", route="b", outcome="allowed"}', values: 0+80x20}
      - {series: 'ratelimit_decisions_total{job="api", route="b", outcome="refused"}', values: 0+20x20}
      - {series: 'ratelimit_decisions_total{job="api", route="b", outcome="would_refuse"}', values: 0+80x20}
      - {series: 'ratelimit_decisions_total{job="api", route="idle", outcome="refused"}', values: 0x20}
    alert_rule_test:
      - {eval_time: 9m, alertname: RateLimiterRefusingAQuarter}
      - eval_time: 12m
        alertname: RateLimiterRefusingAQuarter
        exp_alerts:
          - exp_labels: {job: api, route: a}
            exp_annotations:
              summary: Over a quarter of a route's requests are refused or fail.

  - name: one job has a stale instance, and another has two limiters in each
    interval: 1m
    input_series:
      - {series: 'ratelimit_policy_info{job="api", instance="1", digest="old"}', values: 1x20}
      - {series: 'ratelimit_policy_info{job="api", instance="2", digest="new"}', values: 1x20}
      - {series: 'ratelimit_policy_info{job="two", instance="1", digest="a"}', values: 1x20}
      - {series: 'ratelimit_policy_info{job="two", instance="1", digest="b"}', values: 1x20}
      - {series: 'ratelimit_policy_info{job="two", instance="2", digest="a"}', values: 1x20}
      - {series: 'ratelimit_policy_info{job="two", instance="2", digest="b"}', values: 1x20}
    alert_rule_test:
      - {eval_time: 14m, alertname: RateLimiterPoliciesDiffer}
      - eval_time: 16m
        alertname: RateLimiterPoliciesDiffer
        exp_alerts:
          - exp_labels: {job: api}
            exp_annotations:
              summary: Instances enforce different policies. A reload has failed, or a deploy is stuck.

  - name: one job's backlog never empties, and another's does
    interval: 1m
    input_series:
      - {series: 'ratelimit_unwritten{job="api"}', values: 0x2 9x20}
      - {series: 'ratelimit_unwritten{job="two"}', values: 0x2 9x10 0 9x10}
    alert_rule_test:
      - {eval_time: 14m, alertname: RateLimiterUnwritten}
      - eval_time: 19m
        alertname: RateLimiterUnwritten
        exp_alerts:
          - exp_labels: {job: api}
            exp_annotations:
              summary: Usage has long waited for Redis. It is lost if the instance dies.
