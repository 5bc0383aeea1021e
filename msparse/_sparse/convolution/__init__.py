"""Convolution and pooling of a COO tensor whose entries are the channels at points of a grid."""
