# Host "bad" has every trouble that there is a rule for, and host "good" comes near to each.
rule_files: [../../packaging/monitoring/alerts.yml]
tests:
  - interval: 1m
    input_series:
      - { series: 'up{job="gpuslice",instance="bad"}', values: 0x60 }
      - { series: 'up{job="gpuslice",instance="good"}', values: 1x58 0 0 }
      - { series: 'gpuslice_gpu_guard_actions_total{instance="bad"}', values: 0x55 1x5 }
      - { series: 'gpuslice_gpu_guard_actions_total{instance="good"}', values: 1x60 }
      - { series: 'gpuslice_unreadable_gpus{instance="bad"}', values: 1x60 }
      - { series: 'gpuslice_guard_failures_total{instance="good"}', values: 0x57 1x3 }
      - { series: 'gpuslice_slice_refusals_total{instance="bad"}', values: 0+1x60 }
      - { series: 'gpuslice_slice_refusals_total{instance="good"}', values: 0x55 9x5 }
      - { series: 'gpuslice_slice_throttled_seconds_total{instance="bad"}', values: 0+45x60 }
      - { series: 'gpuslice_slice_throttled_seconds_total{instance="good"}', values: 0+45x60 }
      - { series: 'gpuslice_gpu_utilization_ratio{instance="bad"}', values: 0.25x60 }
      - { series: 'gpuslice_gpu_utilization_ratio{instance="good"}', values: 1x60 }
      - { series: 'gpuslice_slice_faulty{instance="bad"}', values: 1x60 }
      - { series: 'gpuslice_slice_faulty{instance="good"}', values: 0x60 }
      - { series: 'gpuslice_gpu_memory_usable_bytes{instance="bad"}', values: 80x60 }
      - { series: 'gpuslice_gpu_memory_usable_bytes{instance="good"}', values: 80x60 }
      - { series: 'gpuslice_gpu_memory_reserved_bytes{instance="bad"}', values: 70x60 }
      - { series: 'gpuslice_gpu_memory_reserved_bytes{instance="good"}', values: 70x60 }
      - { series: 'gpuslice_gpu_memory_outside_bytes{instance="bad"}', values: 20x60 }
      - { series: 'gpuslice_gpu_memory_outside_bytes{instance="good"}', values: 10x60 }
      # Neither direction alone is over the threshold.
      - series: 'gpuslice_slice_swap_moving_seconds_total{instance="bad",direction="out"}'
        values: 0+9x60
      - series: 'gpuslice_slice_swap_moving_seconds_total{instance="bad",direction="in"}'
        values: 0+9x60
      # It takes turns, and has one bad minute.
      - series: 'gpuslice_slice_swap_moving_seconds_total{instance="good",direction="out"}'
        values: 0+3x60
      - series: 'gpuslice_slice_swap_moving_seconds_total{instance="good",direction="in"}'
        values: 0+3x54 300+3x5
      - { series: 'gpuslice_slice_swap_state{instance="bad",state="from-host"}', values: 1x60 }
      - series: 'gpuslice_slice_swap_state{instance="good",state="from-host"}'
        values: 0x57 1x2
      - { series: 'gpuslice_slice_swap_state{instance="good",state="waiting"}', values: 1x57 0x2 }
      - { series: 'gpuslice_slice_swap_state{instance="good",state="swapped"}', values: 1x60 }
      - { series: 'gpuslice_slice_swap_failing{instance="bad"}', values: 1x60 }
      - { series: 'gpuslice_slice_swap_failing{instance="good"}', values: 0x57 1x2 }
    promql_expr_test:
      - expr: count by (instance) (ALERTS{alertstate="firing"})
        eval_time: 60m
        exp_samples: [{ labels: '{instance="bad"}', value: 10 }]
