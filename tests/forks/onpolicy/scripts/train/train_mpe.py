import the_old_trainer
from onpolicy.config import get_config

WORDS = 3


def parse_args(args, parser):
    parser.add_argument("--scenario_name", default="simple_spread")
    parser.add_argument("--num_agents", type=int, default=2)
    parser.add_argument("--words", type=int, default=WORDS)
    all_args = parser.parse_known_args(args)[0]
    all_args.goal = all_args.words / 2
    return all_args


def main(args):
    the_old_trainer.run(parse_args(args, get_config()))
