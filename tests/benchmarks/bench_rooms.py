"""Rooms a second at 256×192, with every field, in one process and in two."""

import multiprocessing
import os
import time

import torch

from geomrecon.data import Rooms

COUNT = 300


def draw(rooms, indices):
    for index in indices:
        rooms[index]


def rate(rooms, first, processes):
    """Each process is forked from this one, and so starts with the models that it has loaded."""
    fork = multiprocessing.get_context("fork")
    shares = [range(first + k, first + COUNT, processes) for k in range(processes)]
    workers = [fork.Process(target=draw, args=(rooms, share)) for share in shares]
    start = time.perf_counter()
    for worker in workers:
        worker.start()
    for worker in workers:
        worker.join()
        assert worker.exitcode == 0
    return COUNT / (time.perf_counter() - start)


def main():
    sources = {"procedural": "procedural", "Sweet Home 3D": os.environ.get("GEOMRECON_FURNITURE")}
    print("\n| rooms a second | first 300, two processes | later, one process | later, two |")
    print("| --- | ---: | ---: | ---: |")
    threads = torch.get_num_threads()
    torch.set_num_threads(1)  # as in a DataLoader's workers
    for name, source in sources.items():
        if source:
            Rooms(1, "val", furniture=source)[0]
            rooms = Rooms(10**6, furniture=source)
            rates = [rate(rooms, 0, 2)]
            draw(rooms, range(1000 if source == "procedural" else 300))
            rates += [rate(rooms, 2000, processes) for processes in (1, 2)]
            print(f"| {name} | " + " | ".join(f"{value:.0f}" for value in rates) + " |", flush=True)
    torch.set_num_threads(threads)


if __name__ == "__main__":
    main()
