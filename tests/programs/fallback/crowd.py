"""For each line on its input, each of many threads takes one brief turn. Then they all sleep."""

import sys
import threading
import time

THREADS, TURN_SECONDS = 500, 0.002
batons = [threading.Semaphore(0) for _ in range(THREADS + 1)]


def turn():
    end = time.thread_time() + TURN_SECONDS
    while time.thread_time() < end:
        sum(range(500))


def relay(place):
    while batons[place].acquire():
        turn()
        batons[place + 1].release()


for place in range(THREADS):
    threading.Thread(target=relay, args=[place], daemon=True).start()
for _ in sys.stdin:
    batons[0].release()
    batons[-1].acquire()
    print("done", flush=True)
