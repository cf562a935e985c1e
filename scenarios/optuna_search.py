"""A search over learning rates, in which Optuna stops the runs that fall behind. It needs optuna."""

import optuna
from optuna.pruners import MedianPruner
from optuna.storages.journal import JournalFileBackend, JournalStorage

from marl_runtime import Callback, train


def open_study(file):
    storage, pruner = JournalStorage(JournalFileBackend(file)), MedianPruner(n_startup_trials=3)
    options = {"study_name": "search", "direction": "maximize", "load_if_exists": True}
    return optuna.create_study(storage=storage, pruner=pruner, **options)


class Pruning(Callback):
    """Reports each evaluation to the trial of this number, or else to a new one, as in a sweep."""

    def __init__(self, file="optuna.log", number=None):
        self.file, self.number = file, number

    def on_start(self, run):
        self.study = open_study(self.file)
        self.number = self.study.ask().number if self.number is None else self.number

    def on_evaluation(self, run, metrics):
        trial = optuna.Trial(self.study, self.number)  # The file holds one study, so ids are numbers.
        trial.report(metrics["eval/return/mean"], run.step)
        if trial.should_prune():
            run.stop()

    def on_end(self, run):
        if run.is_finished and run.stopped_early:
            self.study.tell(self.number, state=optuna.trial.TrialState.PRUNED, skip_if_finished=True)
        elif run.is_finished:
            self.study.tell(self.number, run.evaluation["eval/return/mean"], skip_if_finished=True)

    def state_dict(self):
        return {"number": self.number}

    def load_state_dict(self, state):
        self.number = state["number"]


def search(scenario, trials, file="optuna.log", **settings):
    study = open_study(file)
    for _ in range(trials):
        trial = study.ask()
        lr = trial.suggest_float("lr", 1e-5, 1e-2, log=True)
        train(scenario, lr=lr, callbacks=[Pruning(file, trial.number)], quiet=True, **settings)
    return study


if __name__ == "__main__":
    print(search("mpe/simple_speaker_listener", trials=12, steps=250_000).best_params)
