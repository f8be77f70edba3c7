"""Figures as people read them."""


def duration(seconds: float) -> str:
    for size, unit in ((1, "s"), (1e-3, "ms")):
        if abs(seconds) >= size * 0.9995:
            return f"{figure(seconds / size)} {unit}"
    return f"{figure(seconds * 1e6)} us"


def pace(step_s: float, samples_per_s: float | None, of: str = "a step") -> str:
    rate = f", {figure(samples_per_s)} samples/s" if samples_per_s else ""
    return f"{duration(step_s)} {of}{rate}"


def size(count: float) -> str:
    for power, unit in ((30, "GiB"), (20, "MiB"), (10, "KiB")):
        if abs(count) >= 2**power:
            return f"{figure(count / 2**power)} {unit}"
    return f"{count:.0f} B"


def figure(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"


def percent(share: float | None) -> str:
    return "unknown" if share is None else f"{share:.0%}"


def counted(number: float, noun: str) -> str:
    plural = noun + ("es" if noun.endswith(("s", "ch")) else "s")
    return f"{number:,.0f} {noun if round(number) == 1 else plural}"


def printable(text: str, width: int | None = None) -> str:
    """A name from a trace must not be able to steer the terminal."""
    text = "".join(character if character.isprintable() else "?" for character in text)
    return text if width is None or len(text) <= width else text[: width - 3] + "..."
