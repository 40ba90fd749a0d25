"""The commands that deal in hardware counters."""

import functools
import logging
from argparse import Namespace

import kernscope
from kernscope.cli.calling import call, show, warn
from kernscope.formats import documents
from kernscope.model.errors import UsageError
from kernscope.model.settings import NOTICE
from kernscope.present import profile
from kernscope.process import children

_LEVELS = {"debug": logging.DEBUG, "info": logging.INFO, "warning": NOTICE, "error": logging.ERROR}


def run(arguments: Namespace) -> int:
    if arguments.command == "profile":
        return _profile(arguments)
    from kernscope.present.listing import show_listing, show_settings

    if arguments.command == "list":
        if arguments.what == "settings":
            arguments.category = ",".join([*arguments.categories, arguments.category or ""])
        elif arguments.categories or arguments.brief or arguments.description:
            raise UsageError("--categories, --brief and --description are for settings alone")
        result = call(kernscope.listing, arguments, arguments.what)
        full = bool(arguments.arch or arguments.category)
    else:
        result, full = call(kernscope.info, arguments, arguments.what, arguments.name), True
    document = functools.partial(documents.of_record, arguments.command)
    shown = functools.partial(show_listing, full=full)
    if arguments.what == "settings":
        described = arguments.description or arguments.everything
        shown = functools.partial(show_settings, brief=arguments.brief, described=described)
    show(arguments.json, result, document, shown)
    warn(result.warnings)
    return 0


def _profile(arguments: Namespace) -> int:
    level = _LEVELS.get(arguments.log)
    if arguments.quiet and level in (None, NOTICE):
        level = logging.WARNING
    arguments.log_level = level
    if arguments.device.isdecimal():  # rocprof-compute's form
        from kernscope.hardware import devices

        arguments.device = f"{devices.choose_device('auto').kind}:{arguments.device}"
    with children.termination_interrupts():
        result = call(kernscope.profile, arguments, arguments.target)
    shown = functools.partial(profile.show_profile, most=arguments.top)
    show(arguments.json, result, functools.partial(documents.of_record, "profile"), shown)
    warn(result.warnings, level)
    return 0
