# About a minute over the kinds of work that matter most.
format: 1
benchmarks:
  - {name: gemm, target: gemm, params: {library: [torch, numpy]}, phase: forward}
  - {name: conv, target: conv}
  - {name: attention, target: attention}
  - {name: gelu, target: activation, params: {function: gelu}}
  - {name: softmax, target: softmax}
  - {name: vgg11, target: vgg11, params: {batch: 2, image: 64}}
