"""Checks a kernel's Metal text for what Apple's compiler would refuse, without that compiler.

Each check returns its findings as a list of messages.
"""

from .compiled import address_spaces, language
from .textual import attributes, declarators, words

CHECKS = (address_spaces, language, attributes, declarators, words)


def findings(source):
    return [f"{check.__name__}: {message}" for check in CHECKS for message in check(source)]
