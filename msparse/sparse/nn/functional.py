"""Layers of networks. Duplicates are added up first, and absent entries take no part."""

from msparse.sparse._layers import attention as attention
from msparse.sparse._layers import conv2d as conv2d
from msparse.sparse._layers import conv3d as conv3d
from msparse.sparse._layers import leaky_relu as leaky_relu
from msparse.sparse._layers import max_pool3d as max_pool3d
from msparse.sparse._layers import relu as relu
from msparse.sparse._layers import relu6 as relu6
from msparse.sparse._layers import softmax as softmax
from msparse.sparse._layers import subm_conv2d as subm_conv2d
from msparse.sparse._layers import subm_conv3d as subm_conv3d
