# Prometheus alert rules for the `metrics` feature. The wait histogram needs a bucket at 0.1 s.
# If your exporter adds `_total` to counters, add it to their names here.
groups:
  - name: distributed-locks
    rules:
      # A lock that is meant to be waited for, such as a leader's, needs a filter on lock_name here.
      - alert: LockWaitsAreSlow
        expr: |
          histogram_quantile(0.99,
            sum by (job, lock_name, le) (rate(redis_lock_wait_seconds_bucket[5m]))
          ) > 0.1
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "More than 1% of waits for {{ $labels.lock_name }} take over 100 ms."
          description: Shorten the body, use a finer key, or split the key with segment().

      - alert: LockRenewalsAreFailing
        expr: |
          sum by (job, lock_name) (rate(redis_lock_renewals[5m]))
            / (
              sum by (job, lock_name) (rate(redis_lock_renewals[5m]))
              + sum by (job, lock_name) (rate(redis_lock_renew_failures[5m]))
            ) < 0.99
        for: 2m
        labels:
          severity: warning
        annotations:
          summary: "Fewer than 99% of renewals of {{ $labels.lock_name }} succeed."
          description: Check the server and the network. The service's log names the cause.

      # The second half catches a loss in a new process, before Prometheus has seen the counter at 0.
      - alert: LockWasLost
        expr: |
          sum by (job, lock_name, reason) (
            increase(redis_lock_losses[10m]) > 0
            or (redis_lock_losses > 0 unless redis_lock_losses offset 10m)
          )
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.lock_name }} ended under a running body: {{ $labels.reason }}."
          description: Two holders may have overlapped. The service's log names the key.
