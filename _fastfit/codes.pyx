"""Verdict codes and policies. They are declared in codes.pxd."""


def split(int verdict):
    """Return a verdict's code and its detail."""
    return Code(verdict & ((1 << DETAIL_SHIFT) - 1)), verdict >> DETAIL_SHIFT
