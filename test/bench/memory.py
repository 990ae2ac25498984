"""What the card loses to a process that wants 6 GiB under a limit of 2."""

from figures import report
from harness import MIB, Host, Peak, card_used
from memory_routes import ROUTES


def take(contender, route):
    with Host() as host:
        container = contender.start(host, memory_mib=2048)
        before = card_used()
        with Peak(card_used) as peak:
            wish = 3072 if route == "managed" else 6144  # too much of that can hang a card
            program = container.program("routes")
            try:
                error = program.ask("take", route, wish)["status"]
            except RuntimeError:
                error = "crash"
    report(f"{route}, {contender.name}", mib=(peak.value - before) // MIB, error=error)


def routes(contenders):
    for route in ROUTES:
        for contender in contenders:
            take(contender, route)
