from .environment import MultiAgentEnv
from .scenarios import load


def MPEEnv(args):
    scenario = load(f"{args.scenario_name}.py").Scenario()
    return MultiAgentEnv(
        scenario.make_world(args), scenario.reset_world, scenario.reward, scenario.observation
    )
