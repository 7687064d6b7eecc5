# Every built-in operator, forward and backward.
format: 1
benchmarks:
  - name: conv-small
    target: conv
    params:
      batch: 1
      channels: 1
      filters: 1
      size: [256, 512, 256x256, 512x512]
      depthwise: [false, true]
      dtype: &wide [float32, float64]
    settings: &algorithms {conv: [im2col, direct]}
  - name: conv-volume
    target: conv
    params: {batch: 1, channels: 1, filters: 1, size: 256x256x256, dtype: *wide}
    settings: *algorithms
    repeats: 2
  - name: conv-64
    target: conv
    params: {batch: 8, channels: 64, filters: 64, size: 56x56, depthwise: [false, true]}
    settings: *algorithms
  - name: conv-256
    target: conv
    params: {batch: 8, channels: 256, filters: 256, size: 28x28}
    settings: *algorithms
  - name: conv-stem
    target: conv
    params: {batch: 16, channels: 3, filters: 32, size: 112x112, dtype: *wide}
    settings: *algorithms

  - name: gemm-large
    target: gemm
    params: &large {m: 1024, n: 1024, k: 1024, alpha: 0.5, beta: 0, dtype: *wide}
  - name: gemm-medium
    target: gemm
    params: &medium {m: 512, n: 512, k: 128, alpha: 0.5, beta: 1, dtype: *wide}
  - name: gemm-small
    target: gemm
    params: &small {m: 80, n: 40, k: 100, alpha: 1, beta: 0, dtype: *wide}
  - name: batched_gemm-large
    target: batched_gemm
    params: {<<: *large, batch: [4, 32, 128], dtype: float32}
    repeats: 2
  - name: batched_gemm-medium
    target: batched_gemm
    params: {<<: *medium, batch: [4, 32, 128], dtype: float32}
  - name: batched_gemm-small
    target: batched_gemm
    params: {<<: *small, batch: [4, 32, 128]}

  - name: activation
    target: activation
    params:
      function: [celu, elu, gelu, hardsigmoid, hardswish, hardtanh, leaky_relu, lisht, logcosh,
        logsigmoid, mish, relu, relu6, rrelu, selu, sigmoid, softplus, softshrink, softsign, swish,
        tanh, tanhshrink, thresholded_relu]
      dtype: &floats [float16, float32, float64]

  - name: attention
    target: attention
    params: {batch: 2, part: [whole, scores], bias: [false, true], dtype: *floats}
  - name: attention-long
    target: attention
    params: {batch: 1, heads: [4, 16], queries: 512, keys: [64, 512]}

  - name: pooling-1d
    target: pooling
    params: {size: 4096, kind: &pools [max, mean, l2]}
  - name: pooling-2d
    target: pooling
    params: {size: 56x56, kind: *pools, window: [2, 3], stride: [1, 2]}
  - name: pooling-3d
    target: pooling
    params: {size: 16x16x16, kind: *pools}

  - name: softmax
    target: softmax
    params: {size: [65536x16, 16x65536, 1024x1024], log: [false, true]}
  - name: dropout
    target: dropout
    params: {size: [10x10, 100x100, 1024x1024], axis: [null, 0]}
  - name: upsample
    target: upsample
    params: {batch: 2, size: [1024, 32x32, 8x8x8], mode: [nearest, linear], scale: [2, 4]}
