# This policy is built in. To edit it while the example runs: go run ./_example -policy _example/policy.yaml
default: 100/min
all_routes:
  - {rate: 10/s, label: burst}
  - rate: 100000/month # from each customer's billing date; see billingDate in handlers.go
    label: monthly
    plans: {pro: 1000000}
    soft: true
    alerts: [80, 100]
  - {rate: 150000/month, name: cap, plans: {pro: 1500000}} # where the overage ends
exempt: [GET /healthz, GET /usage, GET /debug/ratelimit]
routes:
  POST /login:
    - {label: guesses, by: pair, rate: 5/hour, statuses: [401], clear_on: [2xx], lockout: [1m, 10m, 1h], outage: deny}
    - {label: address-guesses, by: ip, rate: 100/hour, statuses: [401], lockout: [10m, 1h], outage: deny}
    - {label: account-guesses, by: account, rate: 50/hour, statuses: [401], outage: deny}
  POST /login/code:
    - {label: code-guesses, rate: 5/day, statuses: [401], lockout: [10m, 1h, 24h], outage: deny}
  POST /login/send-code:
    - {label: codes-sent, rate: 5/hour, outage: deny}
  POST /reports: 3/2h
  POST /exports:
    - {in_flight: 2, label: exports}
  /users/:
    - rate: 1000/day
      plans: {pro: unlimited, anonymous: 60}
    - {rate: 50000/day, by: org, name: org-daily, dry_run: true}
