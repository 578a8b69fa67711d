"""Ordinary work for an interpreter: text, containers, recursion, and C code that calls back."""

import heapq
import json
import re
from collections import Counter
from fractions import Fraction


def permutations(items: list[int]) -> list[list[int]]:
    if len(items) < 2:
        return [items]
    return [[x, *rest] for x in items for rest in permutations([y for y in items if y != x])]


def one_round(seed: int) -> int:
    orders = [{"id": n, "item": f"part-{n * seed % 97}", "price": n / 7} for n in range(3000)]
    text = json.dumps(orders, indent=1)
    counts = Counter(re.findall(r"part-\d+", re.sub(r"\d+\.\d+", lambda m: m[0][:4], text)))
    best = heapq.nlargest(10, json.loads(text), key=lambda order: counts[order["item"]])
    total = sum(Fraction(1, n) for n in range(1, 400))
    return len(best) + len(permutations(list(range(7)))) + total.numerator % 7


print(sum(one_round(seed) for seed in range(70)))
