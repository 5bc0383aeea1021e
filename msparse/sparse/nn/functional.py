"""Layers of networks. Duplicates are added up first, and absent entries take no part."""

from msparse.sparse._activations import leaky_relu, relu, relu6, softmax
from msparse.sparse._attention import attention
from msparse.sparse._convolution import conv2d, conv3d, max_pool3d, subm_conv2d, subm_conv3d

__all__ = [
    "attention",
    "conv2d",
    "conv3d",
    "leaky_relu",
    "max_pool3d",
    "relu",
    "relu6",
    "softmax",
    "subm_conv2d",
    "subm_conv3d",
]
