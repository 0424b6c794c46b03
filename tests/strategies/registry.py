"""Which generators make which operators."""

from collections import defaultdict

GENERATORS = defaultdict(list)
EVERYDAY, RARE = [], []


def makes(operators, weight=1):
    """Registers `generator(net, op)`. A weight of 0 keeps it out of the networks of everyday operators."""

    def register(generator):
        for op in operators.split():
            GENERATORS[op].append(lambda net, op=op: generator(net, op))
        (EVERYDAY if weight else RARE).extend(
            [lambda net: generator(net, net.choice(*operators.split()))] * (weight or 1)
        )
        return generator

    return register
