"""rware's names for its tasks."""

import re
from importlib import import_module
from typing import Any, ClassVar

from marl_runtime.compiled.gym_tasks import GymTask
from marl_runtime.warehouse.game import enum_value, enum_values, make

_NAME = re.compile(
    r"gym:rware:(?P<id>rware((?P<form>-img|-imgdict)(?P<unturned>-Nd)?)?(-(?P<range>[0-9]+)s)?-("
    r"(?P<size>tiny|small|medium|large)(-(?P<height>[0-9]+)h)?-(?P<robots>[0-9]+)ag(?P<level>-easy|-hard)?"
    r"|(?P<rows>[0-9]+)x(?P<columns>[0-9]+)-(?P<any_height>[0-9]+)h-(?P<any_robots>[0-9]+)ag"
    r"-(?P<requests>[0-9]+)req-(?P<reward>indiv|global|twostage))-v2)"
)
_RACKS = {"tiny": (1, 3), "small": (2, 3), "medium": (2, 5), "large": (3, 5)}
_REQUESTS_PER_ROBOT = {"-easy": 2, None: 1, "-hard": 0.5}
_REWARD_TYPES = {None: "individual", "indiv": "individual", "global": "global", "twostage": "two_stage"}
_FORMS = {"-img": "image", "-imgdict": "image_dict"}


class WarehouseTask(GymTask):
    package, version, entry_point = "rware", "2.0.0", "rware.warehouse:Warehouse"
    digests: ClassVar = {
        "__init__.py": "a5aa8b89cf8bf06fd644d9514a6b7af66132df50b6867601b947af608da70352",
        "warehouse.py": "29ff5910827d8eddfa16a3ed6d595161ece20965bca9939b103abf7b3d12bc98",
    }
    make = make

    def for_original(self, options: dict[str, Any]) -> dict[str, Any]:
        """rware compares with its enums' members, and silently ignores anything else."""
        rware, options = import_module("rware.warehouse"), dict(options)
        for option, enum in (("reward_type", rware.RewardType), ("observation_type", rware.ObservationType)):
            if option in options:
                options[option] = enum(enum_value(option, options[option]))
        if (option := "image_observation_layers") in options:
            options[option] = list(map(rware.ImageLayer, enum_values(option, options[option])))
        return options


def find_task(name: str) -> WarehouseTask | None:
    if not (parts := _NAME.fullmatch(name)):
        return None
    rows, columns = _RACKS[parts["size"]] if parts["size"] else (int(parts["rows"]), int(parts["columns"]))
    robots = int(parts["robots"] or parts["any_robots"])
    options = {
        "column_height": int(parts["height"] or parts["any_height"] or 8),
        "shelf_rows": rows,
        "shelf_columns": columns,
        "n_agents": robots,
        "msg_bits": 0,
        "sensor_range": int(parts["range"] or 1),
        "request_queue_size": int(parts["requests"] or robots * _REQUESTS_PER_ROBOT[parts["level"]]),
        "max_inactivity_steps": None,
        "max_steps": 500,
        "reward_type": _REWARD_TYPES[parts["reward"]],
    }
    if parts["form"] or parts["height"] or parts["any_height"]:
        options["observation_type"] = _FORMS.get(parts["form"], "flattened")
        options["image_observation_directional"] = not parts["unturned"]
    return WarehouseTask(parts["id"], options)
