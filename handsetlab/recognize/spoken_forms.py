"""The ways in which a number, a sign, an abbreviation or a contraction may be said."""

import re
from itertools import product

_UNITS = (  # noqa: SIM905
    "zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen fifteen "
    "sixteen seventeen eighteen nineteen"
).split()
_TENS = "twenty thirty forty fifty sixty seventy eighty ninety".split()  # noqa: SIM905
_SCALES = {10**9: "billion", 10**6: "million", 1000: "thousand", 100: "hundred"}
_ORDINALS = {
    "one": "first",
    "two": "second",
    "three": "third",
    "five": "fifth",
    "eight": "eighth",
    "nine": "ninth",
    "twelve": "twelfth",
}
_CURRENCIES = {"$": "dollar", "\N{POUND SIGN}": "pound", "\N{EURO SIGN}": "euro"}
_LARGE_SUM = re.compile(r"([$\u00a3\u20ac])([\d,.]+ (?:thousand|million|billion|trillion))\b")
_SHORT_FORMS = {
    "&": ["and"],
    "%": ["percent", "per cent"],
    "mr": ["mister"],
    "mrs": ["missus", "missis"],
    "ms": ["miss"],
    "dr": ["doctor", "drive"],
    "prof": ["professor"],
    "st": ["saint", "street"],
    "jr": ["junior"],
    "vs": ["versus"],
    "etc": ["et cetera", "etcetera"],
    "ok": ["okay", "o k"],
    "alright": ["all right"],
    "cannot": ["can not"],
    "can't": ["cannot", "can not"],
    "won't": ["will not"],
    "let's": ["let us"],
}
_CONTRACTION = re.compile(r"(\w+)(n't|'re|'ve|'ll|'m|'d)|(it|s?he|that|t?here|what|who)('s)")
_ENDINGS = {
    "n't": ["not"],
    "'re": ["are"],
    "'ve": ["have"],
    "'ll": ["will"],
    "'m": ["am"],
    "'d": ["would", "had"],
    "'s": ["is", "has"],
}
_NUMBER = re.compile(r"([$\u00a3\u20ac]?)(\d{1,3}(?:,\d{3})+|\d+)(?:\.(\d+))?(st|nd|rd|th|%)?")


def spoken_forms(written: str) -> list[str]:
    """In English, such as "nineteen ninety five" for 1995. A plain word has none."""
    written = written.strip(".,;:!?\"'\u201c\u201d")
    if found := _NUMBER.fullmatch(written):
        return _amounts(found[1], found[2].replace(",", ""), found[3], found[4])
    if found := re.fullmatch(r"(\d\d?):(\d\d)", written):
        hour, minute = _cardinal(int(found[1])), int(found[2])
        return [f"{hour} {_after_a_pair(minute)}"] if minute else [f"{hour} o'clock", hour]
    if re.fullmatch(r"\d+(-\d+)+", written):
        return _digits(written.replace("-", ""))
    if found := re.fullmatch(r"((?:\d\d)?[1-9]0|\d\d00)'?s", written):
        return [re.sub("y$", "ie", form) + "s" for form in _whole_number(found[1])]
    if written not in _SHORT_FORMS and (found := _CONTRACTION.fullmatch(written)):
        start, ending = filter(None, found.groups())
        return [f"{start} {word}" for word in _ENDINGS[ending]]
    return _SHORT_FORMS.get(written, [])


def with_currency_last(text: str) -> str:
    """A large sum in the order in which it is said: $5 million as 5 million dollars."""
    return _LARGE_SUM.sub(lambda found: f"{found[2]} {_CURRENCIES[found[1]]}s", text)


def chinese_forms(written: str) -> list[str]:
    """A number in Chinese numerals, as an amount and digit by digit. Any other word has none."""
    found = _NUMBER.fullmatch(written.strip(".,;:!?"))
    # The numerals stop at 16 digits.
    if not found or len(number := re.sub(r"[^\d.]", "", found[0])) > 16 or not number.isascii():
        return []
    from cn2an import an2cn

    amount, digits = an2cn(number), an2cn(number, "direct")
    if found[4] == "%":
        return [f"\u767e\u5206\u4e4b{amount}"]
    # Two has another word when it counts things, zero another sign, and one another in dialling.
    counting = re.sub("\u4e8c(?=[\u767e\u5343\u4e07\u4ebf])|^\u4e8c$", "\u4e24", amount)
    spelt = (digits.replace("\u96f6", "\u3007"), digits.replace("\u4e00", "\u5e7a"))
    return list(dict.fromkeys([amount, counting, digits, *spelt]))


def _amounts(currency: str, whole: str, decimals: str | None, ending: str | None) -> list[str]:
    forms = _whole_number(whole)
    if decimals:
        forms = [f"{before} point {after}" for before, after in product(forms, _digits(decimals))]
    if currency and decimals and len(decimals) == 2:
        return _price(currency, whole, int(decimals))
    if currency:
        unit = _CURRENCIES[currency]
        forms += ["a"] * (whole == "1" and not decimals)
        return [f"{form} {name}" for form, name in product(forms, (f"{unit}s", unit))]
    if ending == "%":
        return [f"{form} {name}" for form, name in product(forms, _SHORT_FORMS["%"])]
    return [_ordinal(form) for form in forms] if ending else forms


def _price(currency: str, whole: str, hundredths: int) -> list[str]:
    units, count = _amounts(currency, whole, None, None), _cardinal(hundredths)
    if not hundredths:
        return units
    coins = ("pence", "penny", "p") if _CURRENCIES[currency] == "pound" else ("cents", "cent")
    change = [f"{count} {coin}" for coin in coins]
    endings = [count, *change, *(f"and {form}" for form in change)]
    forms = [f"{start} {ending}" for start, ending in product(units, endings)]
    forms += [f"{start} {_after_a_pair(hundredths)}" for start in _whole_number(whole)]
    return forms if int(whole) else [*change, *forms]


def _whole_number(digits: str) -> list[str]:
    if len(digits) > 12 or int(digits[0]) == 0:
        return _digits(digits)
    number = int(digits)
    forms = [_cardinal(number), _cardinal(number, "and ")]
    forms += [re.sub("^one ", "a ", form) for form in forms]
    if len(digits) in (3, 4):
        first, last = _cardinal(number // 100), number % 100
        if last:
            forms += [f"{first} hundred {joint}{_cardinal(last)}" for joint in ("", "and ")]
        forms.append(f"{first} {_after_a_pair(last) if last else 'hundred'}")
    return list(dict.fromkeys([*forms, *_digits(digits)]))


def _digits(digits: str) -> list[str]:
    said = " ".join(_UNITS[int(digit)] for digit in digits)
    return list(dict.fromkeys(said.replace("zero", zero) for zero in ("zero", "oh", "o")))


def _after_a_pair(number: int) -> str:
    return f"oh {_UNITS[number]}" if number < 10 else _cardinal(number)


def _cardinal(number: int, joint: str = "") -> str:
    """`joint` comes before tens and units that follow a larger part."""
    for size, name in _SCALES.items():
        if number >= size:
            start, rest = f"{_cardinal(number // size, joint)} {name}", number % size
            if not rest:
                return start
            return f"{start} {joint if rest < 100 else ''}{_cardinal(rest, joint)}"
    if number < 20:
        return _UNITS[number]
    tens = _TENS[number // 10 - 2]
    return f"{tens} {_UNITS[number % 10]}" if number % 10 else tens


def _ordinal(cardinal: str) -> str:
    *start, last = cardinal.split()
    return " ".join([*start, _ORDINALS.get(last) or re.sub("y$", "ie", last) + "th"])
