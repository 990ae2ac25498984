"""How much GPU memory a process really takes when it asks for 6 GiB under a limit of 2 GiB."""

from figures import report
from harness import MIB, Host, Peak, card_used
from memory_routes import ROUTES


def take(contender, route):
    with Host() as host:
        container = contender.start(host, memory_mib=2048)
        before = card_used()
        with Peak(card_used) as peak:
            wanted_mib = 3072 if route == "managed" else 6144  # more managed memory can hang a GPU
            program = container.program("routes")
            try:
                error = program.ask("take", route, wanted_mib)["status"]
            except RuntimeError:
                error = "crash"
    report(f"{route}, {contender.name}", mib=(peak.value - before) // MIB, error=error)


def routes(contenders):
    for route in ROUTES:
        for contender in contenders:
            take(contender, route)
