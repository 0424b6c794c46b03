"""Which generators make which operators."""

from collections import defaultdict

GENERATORS = defaultdict(list)
EVERYDAY, RARE = [], []


def alone(operators):
    """Registers `generator(net, op)`, but keeps it out of the random networks."""

    def register(generator):
        for op in operators.split():
            GENERATORS[op].append(lambda net, op=op: generator(net, op))
        return generator

    return register


def makes(operators, weight=1):
    """Registers `generator(net, op)`. A weight of 0 keeps it out of the networks of everyday operators."""

    def register(generator):
        def any_of_them(net):
            return generator(net, net.choice(*operators.split()))

        (EVERYDAY if weight else RARE).extend([any_of_them] * (weight or 1))
        return alone(operators)(generator)

    return register


def generate(net, *operators):
    """Adds one of the operators, by one of its generators. Gives its first output."""
    result = net.choice(*GENERATORS[net.choice(*operators)])(net)
    return result[0] if isinstance(result, list) else result
