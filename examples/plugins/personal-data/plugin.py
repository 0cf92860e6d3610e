"""Keeps personal data out of the arguments of calls.

It knows these by their form alone, so it misses names, addresses, most phone numbers without a
country code, and anything disguised. To let a tool have some kinds:

    [plugins.personal-data.settings]
    allow = { send_mail = ["email"] }
"""

import re
from collections.abc import Callable, Iterator

from forgeguard_plugin import Call, Plugin, Problem, Turn, settings

plugin = Plugin("personal-data", version="0.1.0", description="Keeps personal data out of calls")


def passes_luhn(number: str) -> bool:
    digits = [int(digit) for digit in reversed(number) if digit.isdecimal()]
    return (sum(digits[::2]) + sum(sum(divmod(2 * digit, 10)) for digit in digits[1::2])) % 10 == 0


def passes_mod_97(found: str) -> bool:
    """The word after an IBAN may look like more of it, so each length is tried."""
    words = found.split()
    ibans = ("".join(words[:count]) for count in range(1, len(words) + 1))
    numbers = ("".join(str(int(sign, 36)) for sign in i[4:] + i[:4]) for i in ibans if len(i) >= 15)
    return any(int(number) % 97 == 1 for number in numbers)


def is_mailbox(domain: str) -> bool:
    return domain.rpartition(".")[2].lower() not in {"gif", "jpeg", "jpg", "png", "svg", "webp"}


def anywhere(form: str) -> re.Pattern[str]:
    """Matches may overlap, so that a number before a card's does not hide it."""
    return re.compile(rf"(?=({form}))", re.ASCII)


# Each kind has a form, and a check on what has that form.
KINDS: dict[str, tuple[re.Pattern[str], Callable[[str], bool]]] = {
    "email": (anywhere(r"(?<=\S)(?<!\bgit)@(?:[\w-]{1,63}\.){1,8}[A-Za-z]{2,24}"), is_mailbox),
    "phone": (
        anywhere(r"(?<![\w+])\+[1-9](?:[ ().-]{0,2}\d){8,14}(?!\d)|\(\d{3}\) ?\d{3}-\d{4}"),
        bool,
    ),
    "card": (
        anywhere(r"(?<!\d)[2-6]\d{3}(?:\d{11,12}|(?:[ -]\d{4}){3}|[ -]\d{6}[ -]\d{5})(?!\d)"),
        passes_luhn,
    ),
    "iban": (anywhere(r"(?<![A-Z])[A-Z]{2}\d\d(?: ?[A-Z\d]){11,30}"), passes_mod_97),
    "ssn": (anywhere(r"(?<![\d-])(?!000|666|9)\d{3}-\d\d-\d{4}(?![\d-])"), bool),
}


def texts(value: object, path: str = "") -> Iterator[tuple[str, str]]:
    """Every key and every plain value, with where it stands."""
    if isinstance(value, dict):
        for key, inner in value.items():
            yield path, key
            yield from texts(inner, f"{path}/{key}")
    elif isinstance(value, list):
        for index, inner in enumerate(value):
            yield from texts(inner, f"{path}/{index}")
    else:
        yield path, str(value)


@plugin.on_load
def check_settings() -> None:
    table = settings()
    allowed = table.pop("allow", {})
    if table:
        raise ValueError(f"unknown setting `{min(table)}`; the only one is `allow`")
    is_table = isinstance(allowed, dict) and all(isinstance(v, list) for v in allowed.values())
    if not is_table or any(str(kind) not in KINDS for kinds in allowed.values() for kind in kinds):
        raise ValueError(f"`allow` gives each tool a list out of {', '.join(KINDS)}")


@plugin.validator()
def validate(text: str, calls: list[Call], turn: Turn) -> Iterator[Problem]:
    allowed = settings().get("allow", {})
    for call in calls:
        for path, value in texts(call.decode() or call.arguments):
            for kind, (form, check) in KINDS.items():
                is_barred = kind not in allowed.get(call.name, [])
                if is_barred and any(check(found[1]) for found in form.finditer(value)):
                    message = (
                        f"`{call.name}` may not be sent personal data ({kind} at {path or '/'})."
                    )
                    yield Problem("personal-data", f"{message} Leave it out.", call)
