"""One-letter keys in the JSON of a node that would otherwise take a second kilobyte."""

import re
import string

# A name's place is part of the stored format. There is room for a few more at the end.
_NAMES = b"""id version template owner state transitions usage units machines vcpus purpose request attempt
revision account machine launched_at name address type image cores zone market label boot ready_at claim_by
claimed_at host binding old_bindings since known_as joined opened until activity idle_since busy_since
busy_intervals cordons dropped power exit intent reason end_class drain detail may_stop revocable bill
charges generation restarted_at stopped_at public_name public_address""".split()
_SHORT = dict(zip(_NAMES, map(str.encode, string.ascii_letters + string.digits), strict=False))
_LONG = {short: name for name, short in _SHORT.items()}
_KEY, _SHORT_KEY = re.compile(rb'"(\w+)":'), re.compile(rb'"(\w)":')
_SHORTENED = re.compile(rb'\{"format":[0-9]+,"a":')


def shortened(text: bytes) -> bytes:
    """Unchanged if a key of its own could be taken for one of these."""
    return text if _SHORT_KEY.search(text) else _renamed(text, _KEY, _SHORT)


def spelt_out(text: bytes) -> bytes:
    return _renamed(text, _SHORT_KEY, _LONG) if _SHORTENED.match(text) else text


def _renamed(text: bytes, key: re.Pattern[bytes], names: dict[bytes, bytes]) -> bytes:
    parts = key.split(text)
    parts[1::2] = [b'"%b":' % names.get(name, name) for name in parts[1::2]]
    return b"".join(parts)
