"""Whether a fork's env is still the one that marlbenchmark published.

Playing the two side by side could miss an edit that shows only in good play, such as a bonus for
success. So the compiled scenario stands in only for the very code that it has been compared with.
"""

import hashlib
import tokenize
from pathlib import Path

from marl_runtime.envs.particles.forks import Fork

# The `fingerprint` of each file under envs/mpe/, in marlbenchmark's on-policy and off-policy repositories.
PUBLISHED: list[dict[str, str]] = [
    {
        "__init__.py": "e61f51123bbc2e01",
        "MPE_env.py": "d2e511911e2c2585",
        "core.py": "d4b93ddaefeebbad",
        "environment.py": "20e9076cdb0ac387",
        "multi_discrete.py": "5b4ac3bbc16a7aaf",
        "scenario.py": "719708b6acdfc9ea",
        "scenarios/simple_reference.py": "a918fff7a4467b2a",
        "scenarios/simple_speaker_listener.py": "043f43eb58f1bfd3",
        "scenarios/simple_spread.py": "bceb15a68999daa2",
    },
    {
        "__init__.py": "e61f51123bbc2e01",
        "MPE_Env.py": "864e5c21f644bfe7",
        "core.py": "d4b93ddaefeebbad",
        "environment.py": "cff2be6bc644412e",
        "multi_discrete.py": "3d4f00d909c141c1",
        "scenario.py": "98f5267c8103c20e",
        "scenarios/simple_reference.py": "466ecb7ad7e0f4c6",
        "scenarios/simple_speaker_listener.py": "a2516e253f2e6152",
        "scenarios/simple_spread.py": "f4e6ab777899d51e",
    },
]


def edited_files(fork: Fork, scenario: str) -> list[str]:
    """The files behind one of the three original scenarios that differ from the nearer repository's."""
    differences = [
        [
            name
            for name, published in files.items()
            if Path(name).stem == scenario or not Path(name).stem.startswith("simple_")
            if fingerprint(fork.mpe / name) != published
        ]
        for files in PUBLISHED
    ]
    return min(differences, key=len)


def fingerprint(file: Path) -> str | None:
    """A digest of the code, without its comments and spacing. None if it cannot be read."""
    try:
        # marlbenchmark's own comments are not all UTF-8.
        with file.open(encoding="utf-8-sig", errors="replace") as text:
            tokens = list(tokenize.generate_tokens(text.readline))
    except (OSError, SyntaxError, tokenize.TokenError):
        return None
    kept = (token for token in tokens if token.type not in (tokenize.COMMENT, tokenize.NL))
    words = [token.string.strip() or tokenize.tok_name[token.type] for token in kept]
    return hashlib.sha256("\n".join(words).encode()).hexdigest()[:16]
