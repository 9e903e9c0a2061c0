"""The OPC UA example, against its own server on loopback."""

import asyncio
import json
import runpy
import socket
from contextlib import asynccontextmanager
from datetime import date
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import onnx
import pytest
import yaml
from control_plants import QUICK, SIMULATOR

from revive.logs.calendar import FORMULAS, clock_column
from revive.task.zones import parse_zone

pytestmark = pytest.mark.slow

asyncua = pytest.importorskip("asyncua")
EXAMPLE = Path(__file__).parents[2] / "examples" / "opc_ua"
BRIDGE, PLANT = (runpy.run_path(str(EXAMPLE / name)) for name in ("bridge.py", "plant.py"))
TAGS = yaml.safe_load((EXAMPLE / "tags.yaml").read_text())
HELD, FAILED, WAITING, NO_EXISTING = 1, 2, 16, 32


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    run = tmp_path_factory.mktemp("opc_ua")
    assert runpy.run_path(str(EXAMPLE / "train.py"))["main"](run, SIMULATOR, QUICK) == 0
    return run


@pytest.fixture(autouse=True)
def patient_client(monkeypatch):
    """A busy computer may take longer than the tank's period to answer."""
    monkeypatch.setitem(BRIDGE["main"].__globals__, "Client", lambda url, timeout: asyncua.Client(url, 30, 30))


@asynccontextmanager
async def serving(run):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    plant = PLANT["Plant"](run, port)
    await plant.start()
    try:
        yield plant
    finally:
        await plant.server.stop()


async def play(bridge, plant, steps):
    """The statuses, and how far the flow moved at each step."""
    statuses, flows = [], [plant.flow]
    for _ in range(steps):
        statuses.append(int((await bridge.step())["status"][0]))
        await plant.step()
        flows.append(plant.flow)
    return statuses, np.abs(np.diff(flows))


def test_it_rides_out_a_dropped_sensor_and_then_a_dropped_connection(trained):
    async def scenario():
        async with serving(trained) as plant:
            bridge = BRIDGE["Bridge"](BRIDGE["Policy"](trained / "policy.onnx"), TAGS, plant.url, write=True)
            statuses, moves = await play(bridge, plant, 40)
            assert (set(statuses), moves.max() < 0.3001, plant.level > 1.5) == ({0}, True, True)

            plant.sensor_works = False
            statuses, moves = await play(bridge, plant, 30)
            assert (statuses, moves.max() < 0.3001) == ([0, HELD, HELD, *[FAILED] * 27], True)
            assert plant.flow == pytest.approx(plant.own_flow, abs=0.05)
            assert await plant.nodes["GuardStatus"].read_value() == FAILED
            plant.sensor_works = True
            statuses, moves = await play(bridge, plant, 30)
            assert (statuses, moves.max() < 0.3001) == ([FAILED, *[WAITING] * 3, *[0] * 26], True)

            await plant.server.stop()
            assert (await play(bridge, plant, 30))[0] == [HELD, HELD, *[HELD | FAILED | NO_EXISTING] * 28]
            assert plant.level == pytest.approx(1.0, abs=0.1)  # the heartbeat stopped, so the PLC took over
            await plant.server.start()
            statuses, moves = await play(bridge, plant, 40)
            assert (statuses, moves.max() < 0.3001, plant.level > 1.5) == ([*[WAITING] * 3, *[0] * 37], True, True)
            await bridge.close()

    asyncio.run(scenario())


def test_it_writes_nothing_unless_it_is_told_to(trained, capsys):
    async def scenario():
        async with serving(trained) as plant:
            words = [str(trained / "policy.onnx"), str(EXAMPLE / "tags.yaml"), plant.url, "--steps", "2"]
            for flag, word in (([], "advice"), (["--write"], "sent")):
                await BRIDGE["main"](words + flag)
                assert capsys.readouterr().out.endswith(f"{word}: pump [2.1] (ok)\n")
                written = [await plant.nodes[name].read_value() for name in ("FlowRequest", "Heartbeat")]
                assert [bool(value) for value in written] == [bool(flag)] * 2

    asyncio.run(scenario())


def test_a_mistake_in_the_tags_is_named_before_anything_is_written(trained):
    mistakes = {
        "no variable ns=2;s=Levle": {"read": TAGS["read"] | {"tank": ["ns=2;s=Levle"]}},
        "holds a String": {"read": TAGS["read"] | {"tank": ["i=2261"]}},
        "no clock column": {"read": TAGS["read"] | {"tank": ["clock"]}},
        "1 node.s. for 'pump'": {"read": TAGS["read"] | {"pump": []}},
        "no variable Hb": {"heartbeat": "Hb"},
        "write ns=2;s=Flow": {"heartbeat": "ns=2;s=Flow"},
        "Status under `write`": {"write": TAGS["write"] | {"Status": ["ns=2;s=GuardStatus"]}},
    }

    async def step(tags, url):
        bridge = BRIDGE["Bridge"](BRIDGE["Policy"](trained / "policy.onnx"), tags, url, write=True)
        try:
            await bridge.step()
        finally:
            await bridge.close()

    async def scenario():
        async with serving(trained) as plant:
            for message, change in mistakes.items():
                with pytest.raises(SystemExit, match=message):
                    await step(TAGS | change, plant.url)
            assert await plant.nodes["FlowRequest"].read_value() == 0

    asyncio.run(scenario())


def test_it_refuses_a_file_that_fails_its_test_vectors(trained, tmp_path):
    model = onnx.load(trained / "policy.onnx")
    (entry,) = (each for each in model.metadata_props if each.key == "test_vectors")
    vectors = json.loads(entry.value)
    vectors["outputs"]["pump"][-1][0][0] += 0.01
    entry.value = json.dumps(vectors)
    onnx.save(model, tmp_path / "policy.onnx")
    with pytest.raises(SystemExit, match="wrong 'pump'"):
        BRIDGE["Policy"](tmp_path / "policy.onnx")


@pytest.mark.parametrize("zone", ["Europe/Berlin", "UTC", "UTC-03:30"])
def test_its_clock_columns_are_those_of_training(trained, zone):
    policy, stamps = BRIDGE["Policy"](trained / "policy.onnx"), 1_729_800_000 + 5_431 * np.arange(60.0)
    policy.notes |= {"zone": str(parse_zone(zone)), "holidays": ["2024-10-25"]}
    for kind in FORMULAS:
        expected = clock_column(kind, stamps, parse_zone(zone), [date(2024, 10, 25)]).astype(float)
        assert [float(policy.clock(kind, each)) for each in stamps] == pytest.approx(expected, abs=1e-9)


def test_a_forecast_comes_from_an_array_and_from_the_clock(trained, monkeypatch):
    async def scenario():
        async with serving(trained) as plant:
            await plant.server.nodes.objects.add_variable("ns=2;s=Prices", "2:Prices", [0.5, 0.7])
            policy = BRIDGE["Policy"](trained / "policy.onnx")
            policy.shapes["forecast_x"], policy.notes["zone"], policy.notes["period"] = [3, 2], "UTC", 3600
            policy.notes["columns"]["forecast_x"] = [{"name": "price"}, {"name": "hour", "clock": "hour"}]
            tags = TAGS | {"read": TAGS["read"] | {"forecast_x": ["ns=2;s=Prices", "clock"]}}
            bridge = BRIDGE["Bridge"](policy, tags, plant.url)
            readings = await bridge.connected(bridge.read)
            await bridge.close()
            return readings["forecast_x"]

    monkeypatch.setitem(BRIDGE["main"].__globals__, "time", SimpleNamespace(time=lambda: 22 * 3600.0))
    np.testing.assert_equal(asyncio.run(scenario()), [[0.5, 23], [0.7, 0], [np.nan, 1]])
