"""Early stopping: end a run once a metric of evaluation reaches a target, or has stopped improving.

marl train mpe/simple_speaker_listener --set callbacks=scenarios/early_stopping.py:EarlyStopping \
    --set callback_options.EarlyStopping.target=-10
"""

import math

from marl_runtime import Callback


class EarlyStopping(Callback):
    def __init__(self, metric="eval/return/mean", target=math.inf, patience=3, least_gain=0.0):
        self.metric, self.target, self.patience, self.least_gain = metric, target, patience, least_gain
        self.best, self.waited = -math.inf, 0

    def on_evaluation(self, run, metrics):
        score = metrics[self.metric]
        if score > self.best + self.least_gain:
            self.best, self.waited = score, 0
        else:
            self.waited += 1
        run.log("early_stopping/waited", self.waited)
        if score >= self.target or self.waited >= self.patience:
            run.stop()

    def state_dict(self):
        return {"best": self.best, "waited": self.waited}

    def load_state_dict(self, state):
        self.best, self.waited = state["best"], state["waited"]
