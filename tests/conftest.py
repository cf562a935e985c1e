import os
import signal

from hypothesis import Phase, settings

os.environ.update(WANDB_MODE="offline", WANDB_ERROR_REPORTING="false")
# A shell starts a background job with SIGINT ignored, which the tests and their processes would inherit.
signal.signal(signal.SIGINT, signal.default_int_handler)
settings.register_profile(
    "quick", derandomize=True, deadline=None, phases=[Phase.explicit, Phase.generate, Phase.shrink]
)
settings.load_profile("quick")
