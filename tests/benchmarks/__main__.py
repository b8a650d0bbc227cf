"""`python -m tests.benchmarks [name ...]` runs `bench_<name>.py`; by default, all of them."""

import subprocess
import sys
from pathlib import Path

from tests.benchmarks.harness import print_header

OWN_TABLES = ("everything", "roofline", "rooms", "scaling")  # so they go last
available = sorted(path.stem[6:] for path in Path(__file__).parent.glob("bench_*.py"))
names = sys.argv[1:] or available
if unknown := set(names) - set(available):
    sys.exit(f"no benchmark named {', '.join(unknown)}; there are {', '.join(available)}")
print_header()
sys.stdout.flush()
for name in sorted(names, key=OWN_TABLES.__contains__):
    # A process each, so that one benchmark's heap does not speed up or slow down the next.
    subprocess.run([sys.executable, "-m", f"tests.benchmarks.bench_{name}"], check=True)
