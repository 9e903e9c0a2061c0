import pytest
import storage_plant
from control_plants import Tank, copied, optimize
from loguru import logger


@pytest.fixture(scope="session")
def tanks(tmp_path_factory):
    """A trained run for each kind of valve. Tests change only copies."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("revive.pipelines.train.summarise", lambda *_: "")
        steps = {"continuous": 60, "category": 300}  # a poor clone would widen every verdict
        return {
            valve: Tank(valve).train(tmp_path_factory.mktemp(valve), overrides={"cloning.steps": count})
            for valve, count in steps.items()
        }


@pytest.fixture
def run(tanks, tmp_path):
    return copied(tanks["continuous"], tmp_path)


@pytest.fixture(autouse=True)
def no_pictures(request, monkeypatch):
    """Drawing takes longer than a tiny search. Tests that ask for `pictures` get them."""
    monkeypatch.setattr("revive.pipelines.train.summarise", lambda *_: "")
    if "pictures" not in request.fixturenames:
        monkeypatch.setattr("revive.pipelines.optimize.plot_verdict", lambda *_: None)
        monkeypatch.setattr("revive.pipelines.simulate.plot_what_if", lambda *_: b"")


@pytest.fixture
def pictures():
    pass


@pytest.fixture
def revive_command(capsys):
    """Runs the command line in this process. Returns its exit status and all that it printed."""
    from revive.cli import main

    def execute(*arguments):
        status = main([str(argument) for argument in arguments])
        logger.remove()
        printed = capsys.readouterr()
        return status, " ".join((printed.out + printed.err).split())

    return execute


@pytest.fixture(scope="session")
def store(tmp_path_factory):
    """The heat store's run, with reward.py beside it. Tests change only copies."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("revive.pipelines.train.summarise", lambda *_: "")
        return storage_plant.train(tmp_path_factory.mktemp("store"))


@pytest.fixture
def look_ahead(store, tmp_path):
    """Optimises a copy of that run, which is its `run`, and returns the verdict. Unless `judged`, that is cut short."""
    run = copied(store, tmp_path / "store")

    def find(settings=None, score=store.parent / "reward.py", judged=False, **arguments):
        short = {} if judged else {"distances": [], "verdict.horizon": 2, "mpc.rollouts": 2}
        arguments = {"data": storage_plant.logs(), "forecast": "4h"} | arguments
        return optimize(run, {"mpc.horizon": storage_plant.AHEAD} | short | (settings or {}), score, **arguments)

    find.run = run
    return find
