"""Which values of a template or a provider may be secret, and what is shown in their place."""

import itertools
import re
from typing import Any

from nodetide.model.words import HIDDEN
from nodetide.templates.dialects import is_reference

# Matched against each key on the way to a value, in snake case. All that lies under such a key is hidden.
_SECRET_KEY = re.compile(
    r"secret|passw|passphrase|credential|user_?data|^create(_args)?$|^(ex_)?metadata$|(api|access|private)_?key$"
    r"|(^|_)(pass|pwd|token|key|sas|script(_uri)?|exports|configuration|env|environment|variables)$"
)
_WORD_BREAK = re.compile(r"(?<=[a-z0-9])(?=[A-Z])|[- ]")
_URL_WITH_SECRET = re.compile(r"://[^/\s]*@|://\S*\?")
_PUBLIC = re.compile(
    r"spec\.(exports\.(template_id|providerName|clustername)|ssh_key|public_key)|boot\.secret"
)


def shown(path: str, old: Any, new: Any) -> tuple[Any, Any]:
    """The two values under a path of keys, such as spec.exports.NAME, as people may see them.

    No digest or length is given, since a short password could be guessed from it.
    """
    if not (_is_secret(path, old) or _is_secret(path, new)):
        return old, new
    if isinstance(old, str) and isinstance(new, str) and "\n" in old and "\n" in new:
        pairs = enumerate(itertools.zip_longest(old.split("\n"), new.split("\n")), 1)
        line = next((number for number, (before, after) in pairs if before != after), 1)
        return HIDDEN, f"(hidden; it first differs at line {line})"
    return (None if old is None else HIDDEN), (None if new is None else HIDDEN)


def _is_secret(path: str, value: Any) -> bool:
    if value is None or isinstance(value, bool) or _PUBLIC.fullmatch(path):
        return False
    if is_reference(value) and not path.startswith(("spec.exports", "spec.configuration", "extras.")):
        return False  # It only says where a credential is kept.
    if any(map(_is_secret_key, path.split("."))):
        return True
    if isinstance(value, dict):
        return any(_is_secret(f"{path}.{key}", item) for key, item in value.items())
    if isinstance(value, list):
        return any(_is_secret(path, item) for item in value)
    return isinstance(value, str) and ("\n" in value or bool(_URL_WITH_SECRET.search(value)))


def _is_secret_key(key: str) -> bool:
    return bool(_SECRET_KEY.search(_WORD_BREAK.sub("_", key).lower()))
