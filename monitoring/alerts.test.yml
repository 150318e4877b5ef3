# Unit tests of the alert rules, for `promtool test rules`. Each has one lock that must alert and
# one that must not.
rule_files:
  - alerts.yml

tests:
  - name: waits
    interval: 1m
    input_series:
      # 2% of waits are slow.
      - series: 'redis_lock_wait_seconds_bucket{job="shop", lock_name="slow:{id}", le="0.1"}'
        values: 0+980x15
      - series: 'redis_lock_wait_seconds_bucket{job="shop", lock_name="slow:{id}", le="1"}'
        values: 0+1000x15
      - series: 'redis_lock_wait_seconds_bucket{job="shop", lock_name="slow:{id}", le="+Inf"}'
        values: 0+1000x15
      # 0.5% are.
      - series: 'redis_lock_wait_seconds_bucket{job="shop", lock_name="quick:{id}", le="0.1"}'
        values: 0+995x15
      - series: 'redis_lock_wait_seconds_bucket{job="shop", lock_name="quick:{id}", le="1"}'
        values: 0+1000x15
      - series: 'redis_lock_wait_seconds_bucket{job="shop", lock_name="quick:{id}", le="+Inf"}'
        values: 0+1000x15
    alert_rule_test:
      - alertname: LockWaitsAreSlow
        eval_time: 3m
      - alertname: LockWaitsAreSlow
        eval_time: 10m
        exp_alerts:
          - exp_labels: { job: shop, lock_name: "slow:{id}", severity: warning }
            exp_annotations:
              summary: "More than 1% of waits for slow:{id} take over 100 ms."
              description: Shorten the body, use a finer key, or split the key with segment().

  - name: renewals
    interval: 1m
    input_series:
      - series: 'redis_lock_renewals{job="shop", lock_name="shaky"}'
        values: 0+980x15
      - series: 'redis_lock_renew_failures{job="shop", lock_name="shaky"}'
        values: 0+20x15
      - series: 'redis_lock_renewals{job="shop", lock_name="steady"}'
        values: 0+995x15
      - series: 'redis_lock_renew_failures{job="shop", lock_name="steady"}'
        values: 0+5x15
      - series: 'redis_lock_renewals{job="shop", lock_name="never renewed"}'
        values: 0+0x15
      - series: 'redis_lock_renew_failures{job="shop", lock_name="never renewed"}'
        values: 0+0x15
    alert_rule_test:
      - alertname: LockRenewalsAreFailing
        eval_time: 10m
        exp_alerts:
          - exp_labels: { job: shop, lock_name: shaky, severity: warning }
            exp_annotations:
              summary: Fewer than 99% of renewals of shaky succeed.
              description: Check the server and the network. The service's log names the cause.

  - name: losses
    interval: 1m
    input_series:
      - series: 'redis_lock_losses{job="shop", lock_name="old", reason="expired"}'
        values: 0+0x19 1+0x40
      - series: 'redis_lock_losses{job="shop", lock_name="old", reason="max_hold"}'
        values: 0+0x60
      # First scraped after its loss.
      - series: 'redis_lock_losses{job="shop", lock_name="new", reason="taken_away"}'
        values: _x40 1+0x20
    alert_rule_test:
      - alertname: LockWasLost
        eval_time: 19m
      - alertname: LockWasLost
        eval_time: 21m
        exp_alerts:
          - exp_labels: { job: shop, lock_name: old, reason: expired, severity: critical }
            exp_annotations:
              summary: "old ended under a running body: expired."
              description: Two holders may have overlapped. The service's log names the key.
      - alertname: LockWasLost
        eval_time: 41m
        exp_alerts:
          - exp_labels: { job: shop, lock_name: new, reason: taken_away, severity: critical }
            exp_annotations:
              summary: "new ended under a running body: taken_away."
              description: Two holders may have overlapped. The service's log names the key.
      - alertname: LockWasLost
        eval_time: 55m
