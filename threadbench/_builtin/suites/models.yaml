# Every built-in model, forward and backward, at a batch that a small machine can train.
format: 1
repeats: 2
benchmarks:
  - {name: alexnet, target: alexnet, params: {batch: 8}}
  - {name: vgg11, target: vgg11, params: {batch: 2}}
  - {name: vgg13, target: vgg13, params: {batch: 2}}
  - {name: vgg16, target: vgg16, params: {batch: 2}}
  - {name: vgg19, target: vgg19, params: {batch: 2}}
  - {name: resnet50, target: resnet50, params: {batch: 4}}
  - {name: resnext50, target: resnext50, params: {batch: 4}}
  - {name: mobilenet_v2, target: mobilenet_v2, params: {batch: 8}}
  - {name: inception_v3, target: inception_v3, params: {batch: 4}}
  - {name: small_cnn, target: small_cnn, params: {batch: 128}}
  - {name: bert, target: bert, params: {batch: 2, task: [pretrain, squad, glue]}}
  - {name: gpt2, target: gpt2, params: {batch: 1, seq: 128, past: [0, 512]}}
  - {name: wide_deep, target: wide_deep}
  - {name: mlp, target: mlp}
  - {name: branches, target: branches}
