routes:
  own:
    - {rate: 300/h, ban: 2h}
    - {rate: 100000/2h, meter: tokens}
    - {rate: 100000/month, meter: tokens, label: monthly}
    - {in_flight: 400, lease: 1h}
