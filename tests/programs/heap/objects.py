"""Keeps some objects and drops others, and prints the sizes that Python itself gives."""

import os
import sys

COUNT = 100000
kept = [None] * COUNT


def keeps_small():
    for i in range(COUNT):
        kept[i] = bytes(200)


def keeps_large():
    return bytes(30 << 20)


def churns():
    for i in range(5 * COUNT):
        bytes(300)


keeps_small()
large = keeps_large()
churns()
print(COUNT * sys.getsizeof(kept[0]), sys.getsizeof(large), 5 * COUNT * sys.getsizeof(bytes(300)))
sys.stdout.flush()
os._exit(0)
