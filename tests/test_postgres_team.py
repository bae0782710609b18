"""A served team on PostgreSQL outlives its machine, and its database's restart."""

import pytest

from tests.harness import Served, cli, copy_team, until
from tests.postgres import PASSWORD

pytestmark = pytest.mark.full

WAVE = 10
GATES = ("first", "second", "third", "fourth")


async def test_a_batch_survives_its_cluster_and_a_database_crash(tmp_path, postgres, postgres_url):
    folder = copy_team("parcels", tmp_path)
    parcels = {f"{gate}-{number}": gate for gate in GATES for number in range(WAVE)}

    async def send_wave(served, gate):
        served.open_gate(gate)
        async with served.connect() as team:
            for parcel in (parcel for parcel in parcels if parcels[parcel] == gate):
                assert await team.job(ids[parcel]).result() == parcel

    async def all_packed():
        details = [await team.job(id).detail() for id in ids.values()]
        return all(detail.effects for detail in details)

    with Served(folder, "--store", postgres_url, "--state", tmp_path / "old") as old:
        async with old.connect() as team:
            ids = {
                parcel: (await team.submit(parcel, to="shipper", input=gate)).id
                for parcel, gate in parcels.items()
            }
            await until(all_packed)
        elsewhere = ("--team", folder, "--state", tmp_path / "elsewhere")
        store = {"SHOAL_STORE": postgres_url}
        assert ids["fourth-9"] in cli("jobs", *elsewhere, "--json", env=store).stdout
        assert "is being served from" in cli("cancel", ids["first-0"], *elsewhere, env=store).stderr
        await send_wave(old, "first")
        old.kill_all()

    with Served(folder, "--state", tmp_path / "new", env=store) as new:
        await send_wave(new, "second")
        postgres.crash()
        try:
            new.open_gate("third")
            await until(lambda: not new.is_healthy())
        finally:
            postgres.start()
        await send_wave(new, "third")
        await send_wave(new, "fourth")

    expected = [f"{stage} {parcel}" for stage in ("packed", "sent") for parcel in parcels]
    assert sorted(new.lines("parcels")) == sorted(expected)
    for file in (it for it in tmp_path.rglob("*") if it.is_file()):
        assert PASSWORD.encode() not in file.read_bytes(), file
