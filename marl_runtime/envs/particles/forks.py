"""A fork of marlbenchmark: its package, its own way to build an env, and its own command line."""

import ast
from argparse import SUPPRESS, ArgumentParser, Namespace
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from typing import Any

from marl_runtime.envs.adapters.older_code import with_stand_ins
from marl_runtime.errors import UsageError
from marl_runtime.references.holding import holding_code
from marl_runtime.references.loading import load_reference

Parse = Callable[[ArgumentParser], Namespace]
_BUILDER = "MPE_[eE]nv.py"
_SCRIPTS = ("scripts/train/train_mpe.py", "scripts/train_mpe.py")


@dataclass(frozen=True)
class Fork:
    package: Path
    """`onpolicy` or `offpolicy`, or whatever the folder has been renamed to."""

    @classmethod
    def at(cls, package: Path) -> "Fork | None":
        fork = cls(package)
        return fork if (fork.mpe / "scenarios").is_dir() else None

    @classmethod
    def around(cls, file: Path) -> "Fork | None":
        return next(filter(None, map(cls.at, file.parents)), None)

    @property
    def mpe(self) -> Path:
        return self.package / "envs" / "mpe"

    @property
    def builder(self) -> Path | None:
        """The file of `MPEEnv(args)`."""
        return min(self.mpe.glob(_BUILDER), default=None)

    @property
    def is_off_policy(self) -> bool:
        return self.package.name == "offpolicy" or (self.package / "runner" / "rnn").is_dir()

    def scenarios(self) -> dict[str, Path]:
        return {
            file.stem: file for file in sorted(self.mpe.glob("scenarios/*.py")) if file.stem != "__init__"
        }

    def read_arguments(self, parse: Parse) -> Namespace:
        """What the fork's script would give its env. `parse` reads the words, given the fork's parser."""
        config = self.package / "config.py"
        has_config = config.is_file()
        parser = (
            with_stand_ins(partial(load_reference, f"{config}:get_config"))()
            if has_config
            else ArgumentParser()
        )
        script = next((self.package / name for name in _SCRIPTS if (self.package / name).is_file()), None)
        if script is None:
            return parse(parser)
        # The script's own function may go on to work out further arguments from those that were parsed.
        parser.parse_known_args = lambda *_, **__: (parse(parser), [])  # type: ignore[method-assign]
        try:
            names: dict[str, Any] = {"__file__": str(script), "__name__": script.stem}
            with holding_code(separately=False) as code:
                name = code.add_file(script)
                definitions, additions = _parsing_code(script, code.files()[name].text)
            exec(definitions, names)
            exec(additions, names | {"parser": parser})
            return names["parse_args"]([], parser) if "parse_args" in names else parse(parser)
        except UsageError:
            raise
        except Exception as error:
            raise UsageError(
                f"Cannot read the flags of {script}: {type(error).__name__}: {error}. "
                "They must be added in config.py's get_config(), or in this file's parse_args(args, parser)."
            ) from error


def defaults_of(parser: ArgumentParser) -> Namespace:
    """As if nothing had been typed, also where the parser demands some flags."""
    defaults = {}
    for action in parser._actions:
        if action.default is not SUPPRESS:
            is_text = isinstance(action.default, str) and callable(action.type)
            defaults[action.dest] = action.type(action.default) if is_text else action.default  # type: ignore[misc, operator]
    return Namespace(**parser._defaults | defaults)


@cache
def _parsing_code(script: Path, text: bytes) -> tuple[Any, Any]:
    """`parse_args` with what it names, and the flags that `main` adds.

    The rest of the script is left out, since it imports the old trainer and all that that needs.
    """
    body = ast.parse(text, script).body
    mains = [node for node in body if isinstance(node, ast.FunctionDef) and node.name == "main"]
    additions = [
        line for main in mains for line in main.body if ast.unparse(line).startswith("parser.add_argument(")
    ]
    wanted, kept = {"parse_args"}.union(*map(_names_used, additions)), set()
    while found := [node for node in body if node not in kept and _names_defined(node) & wanted]:
        kept.update(found)
        wanted.update(*map(_names_used, found))
    definitions = [node for node in body if node in kept]
    return compile(ast.Module(definitions, []), script, "exec"), compile(
        ast.Module(additions, []), script, "exec"
    )


def _names_used(node: ast.AST) -> set[str]:
    names = [name for name in ast.walk(node) if isinstance(name, ast.Name)]
    own = {argument.arg for argument in ast.walk(node) if isinstance(argument, ast.arg)}
    own |= {name.id for name in names if isinstance(name.ctx, ast.Store)}
    return {name.id for name in names} - own


def _names_defined(node: ast.stmt) -> set[str]:
    if isinstance(node, ast.FunctionDef | ast.ClassDef):
        return {node.name}
    if isinstance(node, ast.Import | ast.ImportFrom):
        return {alias.asname or alias.name.partition(".")[0] for alias in node.names}
    if isinstance(node, ast.Assign):
        return {target.id for target in node.targets if isinstance(target, ast.Name)}
    return set()
