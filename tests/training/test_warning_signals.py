import signal

import pytest

from tests.training.runs import ON_POLICY, short_run
from tests.training.test_resume import SignalAt, stopped_run


@pytest.mark.parametrize("number", [signal.SIGUSR1, signal.SIGUSR2])
def test_a_schedulers_warning_saves_the_run_unless_the_program_takes_that_signal(tmp_path, number):
    stopped_run(tmp_path / "stopped", at=8, number=number, **ON_POLICY)
    assert signal.getsignal(number) == signal.SIG_DFL
    taken = []
    signal.signal(number, lambda *_: taken.append(number))
    try:
        run = short_run(tmp_path / "run", steps=80, callbacks=[SignalAt(40, number)], **ON_POLICY)
    finally:
        signal.signal(number, signal.SIG_DFL)
    assert (run.steps, taken) == (80, [number])
