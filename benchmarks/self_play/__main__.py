"""Trains with `self_play = true` and no other setting, and prints how good each result is.

python -m benchmarks.self_play [GAME...] [--seeds 1 2 3] [--steps N] [--out FOLDER]

The poker games need `pip install open_spiel`.
"""

import argparse
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from benchmarks.self_play.board_games import perfect_tictactoe, two_ply_connect_four
from marl_runtime import train
from marl_runtime.experiments.evaluating import evaluate_run
from marl_runtime.runs.metrics import read_metrics

_POKER = f"{Path(__file__).with_name('poker.py')}:Poker"
_GAMES_PER_SEAT = 1000


def against(opponent: Callable[..., int], seats: tuple[str, str], run: Path) -> str:
    parts = []
    for own, other in (seats, seats[::-1]):
        scores = evaluate_run(run, episodes=_GAMES_PER_SEAT, agents={other: {"function": opponent}})
        rates = scores.outcomes[own]
        parts.append(f"{own} won {rates['win_rate']:.1%} and lost {rates['loss_rate']:.1%}")
    return "; ".join(parts)


def exactly(game: str, run: Path) -> str:
    from benchmarks.self_play.poker import exploitability

    return f"exploitability {exploitability(run, game):.4f}"


def ratings(run: Path) -> str:
    lines = read_metrics(run / "metrics.jsonl")
    names = [name for name in lines[-1] if name.startswith("eval/rating/")]
    return "; ".join(f"{x} " + " ".join(f"{line[x]:.0f}" for line in lines if x in line) for x in names)


class Check(NamedTuple):
    scenario: str
    options: dict[str, Any]
    steps: int
    judge: Callable[[Path], str]


CHECKS = {
    "tictactoe": Check(
        "classic/tictactoe", {}, 1_000_000, partial(against, perfect_tictactoe, ("player_1", "player_2"))
    ),
    "connect_four": Check(
        "classic/connect_four",
        {},
        5_000_000,
        partial(against, two_ply_connect_four, ("player_0", "player_1")),
    ),
    "kuhn": Check(_POKER, {"game": "kuhn_poker"}, 3_000_000, partial(exactly, "kuhn_poker")),
    "leduc": Check(_POKER, {"game": "leduc_poker"}, 3_000_000, partial(exactly, "leduc_poker")),
    "simple_tag": Check("mpe/simple_tag", {}, 1_000_000, ratings),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("games", nargs="*", default=list(CHECKS), help=", ".join(CHECKS))
    parser.add_argument("--seeds", nargs="+", type=int, default=[1, 2, 3])
    parser.add_argument("--steps", help="instead of each game's own")
    parser.add_argument("--out", type=Path, help="keep the runs in this folder")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        for game in arguments.games:
            scenario, options, steps, judge = CHECKS[game]
            for seed in arguments.seeds:
                out = Path(arguments.out or scratch, f"{game}-{seed}")
                machine = {"workers": 0, "threads": 1, "quiet": True}  # They change no result.
                budget = {"steps": arguments.steps or steps, "seed": seed}
                run = train(scenario, env=options, self_play=True, out=out, **budget, **machine)
                print(f"{game}, seed {seed}, {run.steps:,} steps: {judge(run.path)}", flush=True)


if __name__ == "__main__":
    main()
