"""The `cineloop` program. A command's flags and help come from its function's signature and docstring."""

import argparse
import atexit
import gc
import inspect
import logging
import os
import re
import signal
import sys
from collections.abc import Callable, Sequence
from contextlib import redirect_stdout
from pathlib import Path
from types import NoneType
from typing import TYPE_CHECKING, Annotated, Any, NoReturn, get_args, get_origin, get_type_hints

import cineloop
from cineloop.console import be_verbose
from cineloop.errors import WRONG_PATH, CineloopError, InputError, disk_full, is_disk_full, no_such

if TYPE_CHECKING:
    from pydantic import BaseModel

INTERRUPTED = 130
SWITCHES = {"json": "Print one JSON object.", "verbose": "Log each step, and the traceback of an error."}

log = logging.getLogger("cineloop.cli")


def main(words: Sequence[str] | None = None) -> NoReturn:
    words = list(sys.argv[1:] if words is None else words)
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell starts background commands with it ignored
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # a stopped job cleans up as on Ctrl-C
    if signal.getsignal(signal.SIGHUP) is not signal.SIG_IGN:  # as does a closed terminal, unless under nohup
        signal.signal(signal.SIGHUP, signal.default_int_handler)
    try:
        sys.exit(_run(words))
    except CineloopError as error:
        _fail(error)
    except Exception as error:
        if is_disk_full(error):
            _fail(disk_full(getattr(error, "filename", None)))
        if isinstance(error, OSError) and error.errno in WRONG_PATH:
            _fail(InputError(f"{error.filename}: {error.strerror}. Check the path, or give another."))
        raise
    except KeyboardInterrupt as interrupt:
        print("\n".join(["Stopped.", *getattr(interrupt, "__notes__", [])]), file=sys.stderr)
        sys.exit(INTERRUPTED)


def _fail(error: CineloopError) -> NoReturn:
    log.debug("The command failed.", exc_info=True)
    print("\n".join([f"Error: {error}", *getattr(sys.exception(), "__notes__", [])]), file=sys.stderr)
    sys.exit(error.exit_status)


def _run(words: list[str]) -> int:
    if words[:1] == ["help"]:
        words = [*words[1:], "--help"]
    name, *flags = words or ["--help"]
    if name in ("-h", "--help"):
        print(_overview())
        return 0
    if name == "--version":
        from importlib.metadata import version

        print(version("cineloop"))
        return 0
    if name not in cineloop.COMMANDS:
        raise no_such("command", name, cineloop.COMMANDS)
    # Searching the libraries' own objects for garbage, as they load and at exit, takes two seconds of a command.
    gc.disable()
    try:
        command = getattr(cineloop, name)
        arguments, options = _parse(command, flags)
    finally:
        gc.freeze()
        gc.enable()
    atexit.register(gc.freeze)
    as_json = options.pop("json")
    if options.pop("verbose"):
        be_verbose()
    log.debug("Calling cineloop.%s with %s and %s", name, arguments, options)
    with redirect_stdout(sys.stderr):  # whatever a library prints must not spoil the JSON
        result = command(*arguments, **options)
    try:
        print(result.model_dump_json() if as_json else result.summary(), flush=True)
    except BrokenPipeError:  # as after `| head`. Python would flush again as it exits
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    return result.exit_status


def _overview() -> str:
    commands = "\n".join(f"  {name:<10} {summary}" for name, summary in cineloop.COMMANDS.items())
    return (
        "usage: cineloop COMMAND [--help] [--json] [--verbose] ...\n\n"
        f"{inspect.cleandoc(cineloop.__doc__).splitlines()[0]}\nFor research, not patient care.\n\n{commands}"
    )


def _parse(command: Callable[..., Any], flags: list[str]) -> tuple[tuple[Any, ...], dict[str, Any]]:
    import tyro

    hints = get_type_hints(command, include_extras=True)
    declared = inspect.signature(command).parameters.values()
    parameters = [_shown(each, hints[each.name]) for each in declared if each.kind is not each.VAR_KEYWORD]
    settings = []
    for each in declared:
        if each.kind is each.VAR_KEYWORD:  # annotated with what gives the pydantic model of these settings
            defaults, typed = get_args(hints[each.name])[1], _typed(flags, list(declared), hints)
            asked = {name: typed[name] for name in inspect.signature(defaults).parameters if name in typed}
            settings = _setting_flags(defaults(**asked))
    switch = tyro.conf.FlagCreatePairsOff[bool]
    parameters += settings
    parameters += [_flag(name, switch, False, help=text, help_behavior_hint="") for name, text in SWITCHES.items()]

    def collect(*arguments: Any, **options: Any) -> tuple[tuple[Any, ...], dict[str, Any]]:
        not_given = {each.name for each in settings if options[each.name] is None}
        if any(each.kind is each.VAR_POSITIONAL for each in declared):
            arguments = (*arguments[:-1], *arguments[-1])
        return arguments, {name: value for name, value in options.items() if name not in not_given}

    collect.__doc__ = command.__doc__
    collect.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    collect.__annotations__ = {each.name: each.annotation for each in parameters}
    return tyro.cli(
        collect,
        args=flags,
        prog=f"cineloop {command.__name__}",
        config=(tyro.conf.DisallowNone, tyro.conf.EnumChoicesFromValues),
    )


def _typed(flags: list[str], declared: list[inspect.Parameter], hints: dict[str, Any]) -> dict[str, Any]:
    """The command's own arguments as text, read before its settings are known. Any other flag takes one value."""
    kinds = hints | dict.fromkeys([*SWITCHES, "help"], bool)
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    for flag in {word.partition("=")[0] for word in flags if re.match("--[a-z]", word)}:
        kind = kinds.get(flag[2:].replace("-", "_"))
        if kind is not bool:
            parser.add_argument(flag, nargs="*" if get_origin(kind) is Sequence else "?")
    named, rest = parser.parse_known_args(flags)
    places = [each.name for each in declared if each.kind is each.POSITIONAL_ONLY]
    positional = dict(zip(places, (word for word in rest if not word.startswith("-")), strict=False))
    return {each.name: (vars(named) | positional).get(each.name) for each in declared}


def _shown(parameter: inspect.Parameter, kind: Any) -> inspect.Parameter:
    """Help shows a free-text argument by its name, not as STR or PATH, and no empty default."""
    import tyro

    if parameter.kind is parameter.VAR_POSITIONAL:  # tyro would make a flag of it
        rest = tyro.conf.arg(metavar=f"[{parameter.name.upper()} ...]", help_behavior_hint="")
        return parameter.replace(
            kind=parameter.POSITIONAL_ONLY, default=(), annotation=Annotated[tuple[str, ...], rest]
        )
    if is_text := kind is Path or (get_origin(kind) is not Sequence and str in (get_args(kind) or [kind])):
        kind = str | None if NoneType in get_args(kind) else str  # Python may also give a dataset or a model itself
    looks = tyro.conf.arg(
        metavar="NAME [NAME ...]" if kind == Sequence[str] else parameter.name.upper() if is_text else None,
        help_behavior_hint="" if parameter.default in (None, "", ()) else None,
    )
    return parameter.replace(annotation=Annotated[kind, looks])


def _setting_flags(defaults: "BaseModel") -> list[inspect.Parameter]:
    """Each defaults to None, so that only a flag that was typed overrides the recipe and `--config`."""
    shown = defaults.model_dump(mode="json")
    return [
        _flag(
            name,
            field.annotation | None,  # type: ignore[operator]
            None,
            help=field.description,
            help_behavior_hint="" if shown[name] is None else f"(default: {shown[name]})",
        )
        for name, field in type(defaults).model_fields.items()
    ]


def _flag(name: str, kind: Any, default: object, **looks: Any) -> inspect.Parameter:
    import tyro

    annotation = Annotated[kind, tyro.conf.arg(**looks)]
    return inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=default, annotation=annotation)


if __name__ == "__main__":
    main()
