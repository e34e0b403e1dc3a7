"""Whether the GPUs have equal shares of the NICs."""

from collections import Counter
from fractions import Fraction
from statistics import median_high

from collbench.core.naming import counted
from collbench.hosts.host import Host, Note, Notes


def check(host: Host) -> Notes:
    if not host.rails:
        return
    users = Counter(port for rails in host.rails_of.values() for port in rails)
    shares = {gpu: sum(Fraction(1, users[port]) for port in rails) for gpu, rails in host.rails_of.items()}
    usual = median_high(shares.values())
    for gpu, share in shares.items():
        if share < usual:
            yield Note("warning", f"its share of NIC ports is {share}, and others have {usual}. See ibstat", gpu)
    yield Note("ok", f"{counted(len(host.rails), 'port')} for {counted(len(host.gpus), 'GPU')}")
