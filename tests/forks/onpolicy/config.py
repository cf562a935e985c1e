import argparse


def get_config():
    parser = argparse.ArgumentParser()
    parser.add_argument("--algorithm_name", default="mappo", choices=["mappo"])
    parser.add_argument("--episode_length", type=int, default=200)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--num_env_steps", type=int, default=10e6)
    parser.add_argument("--use_ReLU", action="store_false", default=True)
    parser.add_argument("--wind", type=float, default=0.0)
    parser.add_argument("--curiosity", type=float, default=0.0)
    return parser
