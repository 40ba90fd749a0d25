"""Magpie's name, for `python -m Magpie`. This is kernscope; its Python interface is `kernscope`."""
