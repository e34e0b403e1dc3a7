"""The ranks whose host lacks the devices that the others have."""

from collections import Counter
from collections.abc import Mapping

from collbench.runtime.connection import Message


def misfits(greetings: Mapping[int, Message]) -> dict[int, str]:
    """None if every rank is one: then the launch is at fault, not a host."""
    ranks_on = Counter(greeting["host"] for greeting in greetings.values())
    surveys = {rank: greeting["survey"] for rank, greeting in greetings.items()}
    most = max(survey["devices"] for survey in surveys.values())
    found = {}
    for rank, survey in surveys.items():
        if survey["problem"]:
            found[rank] = f"has no usable device: {survey['problem']}"
        elif survey["devices"] < min(most, ranks_on[greetings[rank]["host"]]):
            found[rank] = f"sees {survey['devices']} devices, where others see {most}"
    return found if len(found) < len(greetings) else {}
