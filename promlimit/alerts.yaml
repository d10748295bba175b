# These rules work on promlimit, and on otellimit's Prometheus export, whose labels start
# with ratelimit_. A matcher such as outcome=~"refused|" also lets pass the series of the
# export that lacks the label. They need a scrape at least once a minute.
groups:
  - name: ratelimit
    rules:
      - alert: RateLimiterDegraded
        expr: |
          sum by (job) (
            rate(ratelimit_degraded_decisions_total[3m]) or rate(ratelimit_decisions_total{ratelimit_degraded="true"}[3m])
          ) > 0
        # The rate stays above 0 for up to 3m after an outage, so a shorter wait would fire for a failover.
        for: 5m
        annotations:
          summary: Redis is failing, so the outage policy decides. The service's log has the cause.
      - alert: RateLimiterRefusingAQuarter
        expr: |
          sum by (job, route) (label_replace(
            rate(ratelimit_decisions_total{outcome=~"refused|error|", ratelimit_outcome=~"refused|error|"}[5m]),
            "route", "$1", "ratelimit_route", "(.+)"))
          / sum by (job, route) (label_replace(
            rate(ratelimit_decisions_total{outcome!="would_refuse"}[5m]),
            "route", "$1", "ratelimit_route", "(.+)")) > 0.25
        for: 10m
        annotations:
          summary: Over a quarter of a route's requests are refused or fail.
      - alert: RateLimiterPoliciesDiffer
        expr: |
          count by (job) (count by (job, digest, ratelimit_policy_digest) (ratelimit_policy_info))
            > max by (job) (count by (job, instance) (ratelimit_policy_info))
        for: 15m
        annotations:
          summary: Instances enforce different policies. A reload has failed, or a deploy is stuck.
      - alert: RateLimiterUnwritten
        expr: max by (job) (min_over_time(ratelimit_unwritten[5m])) > 0
        for: 10m
        annotations:
          summary: Usage has long waited for Redis. It is lost if the instance dies.
