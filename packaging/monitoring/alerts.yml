# Alert rules for the metrics of `gpuslice agent`. They expect the scrape job to be "gpuslice".
groups:
  - name: gpuslice
    rules:
      - alert: GpusliceAgentDown
        expr: up{job="gpuslice"} == 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "The agent on {{ $labels.instance }} does not answer"
          description: "Limits still hold, but the guard may not run. See `systemctl status gpuslice-agent`."

      - alert: GpusliceGuardActed
        expr: increase(gpuslice_gpu_guard_actions_total[10m]) > 0
        labels: { severity: warning }
        annotations:
          summary: "A slice bypassed its limit on GPU {{ $labels.gpu }} of {{ $labels.instance }}"
          description: "The guard's action was {{ $labels.action }}. gpuslice's log names the process."

      - alert: GpusliceDriverFailing
        expr: |
          gpuslice_unreadable_gpus > 0 or gpuslice_driver_up == 0
            or increase(gpuslice_guard_failures_total[2m]) > 0
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: "The agent on {{ $labels.instance }} cannot read a GPU"
          description: "That GPU is not guarded. Run `gpuslice doctor`."

      - alert: GpusliceSliceRefused
        expr: increase(gpuslice_slice_refusals_total[5m]) > 0
        for: 15m
        labels: { severity: info }
        annotations:
          summary: "{{ $labels.slice }} keeps hitting its memory limit on GPU {{ $labels.gpu }}"
          description: "A framework may recover by emptying its cache. `gpuslice update` raises the limit."

      - alert: GpusliceSliceThrottled
        expr: |
          rate(gpuslice_slice_throttled_seconds_total[10m]) > 0.5
            and on (instance, uuid) gpuslice_gpu_utilization_ratio < 0.5
        for: 30m
        labels: { severity: info }
        annotations:
          summary: "{{ $labels.slice }} waits for its cap while GPU {{ $labels.gpu }} is mostly idle"
          description: "A weight in place of the cap would let it use the idle time."

      - alert: GpusliceSliceFaulty
        expr: gpuslice_slice_faulty == 1
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "The limiter in {{ $labels.slice }} reports a fault"
          description: "`gpuslice inspect {{ $labels.key }}` says which."

      - alert: GpuslicePromiseAtRisk
        expr: |
          gpuslice_gpu_memory_outside_bytes > 0
            and gpuslice_gpu_memory_outside_bytes + gpuslice_gpu_memory_reserved_bytes
              > gpuslice_gpu_memory_usable_bytes
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "Processes in no slice hold reserved memory on GPU {{ $labels.gpu }} of {{ $labels.instance }}"
          description: "A slice may find the GPU full before it reaches its limit. `gpuslice top` names them."

      # Busy slices that take turns spend at most a tenth of the time in moves.
      - alert: GpusliceSwapThrashing
        expr: sum without (direction) (rate(gpuslice_slice_swap_moving_seconds_total[10m])) > 0.2
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.slice }} spends {{ $value | humanizePercentage }} of its time moving memory"
          description: "The slices that are in use do not fit on the GPU together. Move one to another GPU, or `gpuslice suspend` it."

      - alert: GpusliceRunningFromHostMemory
        expr: gpuslice_slice_swap_state{state="from-host"} == 1
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.slice }} got no room on its GPU, and runs slowly from host RAM"
          description: "`gpuslice inspect {{ $labels.key }}` says why."

      - alert: GpusliceSwapFailing
        expr: gpuslice_slice_swap_failing == 1
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "The memory of {{ $labels.slice }} cannot be moved"
          description: "Other slices may be waiting for its room. `gpuslice inspect {{ $labels.key }}` says why."
