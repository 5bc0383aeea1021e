"""Reductions, sorting and scans of dense tensors."""

from msparse._dense.reductions.extremes import argmax, argmin, max, median, min
from msparse._dense.reductions.normalizing import log_softmax, logsumexp, softmax
from msparse._dense.reductions.scans import cummax, cummin, cumsum
from msparse._dense.reductions.sorting import argsort, sort, topk
from msparse._dense.reductions.totals import all, any, mean, prod, sum
from msparse._dense.reductions.variance import std, var
