"""The built-in workloads. Their modules import torch only when one is built."""

BUILT_IN = {
    "vgg11": "threadbench._workloads.models.vgg:vgg11",
    "vgg13": "threadbench._workloads.models.vgg:vgg13",
    "vgg16": "threadbench._workloads.models.vgg:vgg16",
    "vgg19": "threadbench._workloads.models.vgg:vgg19",
}
