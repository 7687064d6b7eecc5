format: 1
repeats: 2
settings:
  heap: keep
slurm: {partition: main, time: 2h}
benchmarks:
  - name: products
    target: gemm
    params:
      m: 256..1024
      alpha: 0.5
    settings:
      intra_op: [1, stock]
    phase: forward
    device: cpu
    backend: torch
  - name: a program
    target: [sleep, "{seconds}"]
    params:
      seconds: [0.1, 0.2]
    repeats: 5
