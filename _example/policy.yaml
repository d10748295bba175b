# go run ./_example -policy _example/policy.yaml, then edit this file while it runs.
default: 100/min
all_routes: [5000/hour]
exempt: [GET /healthz]
outage: local
routes:
  POST /reports: 3/2h
  /users/:
    - 10/s
    - rate: 1000/day
      plans: {pro: unlimited, anonymous: 60}
    - {rate: 50000/day, by: org, name: org-daily, dry_run: true}
  POST /login:
    - {rate: 5/15m, by: account, statuses: [401], outage: deny}
