format: 1
repeats: 2
slurm: {partition: cpu, time: 10}
benchmarks:
  - name: products
    target: gemm
    params: {m: 64}
    settings: {intra_op: [stock, 1]}
    phase: forward
  - name: start-up
    target: [python, -c, "import {module}"]
    params: {module: [json]}
