"""Holds a labgrid place until its standard input closes, which it does however nngate ends.

    python holder.py REQUEST

It is a process of its own. It writes lines of JSON: `waits_for`, and then `place` or `refused`.
"""

import asyncio
import json
import os
import signal
import subprocess
import sys
from contextlib import suppress
from typing import Any

from grpc.aio import AioRpcError
from labgrid.remote.client import start_session
from labgrid.remote.common import Reservation, ReservationState
from labgrid.remote.generated import labgrid_coordinator_pb2 as messages

_POLL_SECONDS, _EXPORTER_SECONDS, _CALL_SECONDS = 0.5, 10, 60


class Refused(Exception):
    """The settings name no place that can be used."""


class Holder:
    def __init__(self, coordinator: str, wanted: dict[str, str], answers: int) -> None:
        self._coordinator, self._wanted, self._answers = coordinator, wanted, answers
        self._token = self._place = ""
        self._switched_on = False

    async def take(self, session: Any) -> None:
        fitting = [place for place in session.places.values() if self._fits(place)]
        if not fitting:
            known = ", ".join(sorted(session.places)) or "none"
            raise Refused(f"labgrid has no place with {self._wanted}. Its places are: {known}")
        wanted = {"name": fitting[0].name} if "name" in self._wanted else self._wanted
        self._place = await self._reserved(session, wanted, fitting)
        await session.stub.AcquirePlace(messages.AcquirePlaceRequest(placename=self._place))
        await session.sync_with_coordinator()
        state = self._power("get")
        if state.stdout.strip().endswith(" off"):
            self._switched_on = True
            self._power("on")
        reset = None if state.returncode else self._client("power", "cycle")
        self.tell(place=self._place, reset=reset, **await self._resources(session))

    async def give_back(self, session: Any) -> None:
        """The board is left on or off, as it was found."""
        if self._switched_on:
            with suppress(subprocess.TimeoutExpired):
                self._power("off")
        if self._place:
            me = f"{session.gethostname()}/{session.getuser()}"
            request = messages.ReleasePlaceRequest(placename=self._place, fromuser=me)
            await session.stub.ReleasePlace(request)
        if self._token:
            await session.stub.CancelReservation(
                messages.CancelReservationRequest(token=self._token)
            )

    def tell(self, **facts: object) -> None:
        with suppress(OSError):
            os.write(self._answers, f"{json.dumps(facts)}\n".encode())

    def _fits(self, place: Any) -> bool:
        if "name" in self._wanted:
            return self._wanted["name"] in (place.name, *place.aliases)
        return bool(self._wanted.items() <= place.tags.items())

    async def _reserved(self, session: Any, wanted: dict[str, str], fitting: list[Any]) -> str:
        filters = {"main": messages.Reservation.Filter(filter=wanted)}
        made = await session.stub.CreateReservation(
            messages.CreateReservationRequest(filters=filters)
        )
        self._token = made.reservation.token
        while True:
            request = messages.PollReservationRequest(token=self._token)
            found = Reservation.from_pb2((await session.stub.PollReservation(request)).reservation)
            if found.state is ReservationState.allocated:
                return str(found.allocations["main"][0])
            if found.state is not ReservationState.waiting:
                raise RuntimeError(f"its reservation is {found.state.name}")
            self.tell(waits_for=fitting[0].acquired or "a reservation")
            await asyncio.sleep(_POLL_SECONDS)

    async def _resources(self, session: Any) -> dict[str, Any]:
        """The exporter opens a serial port only once the place is taken."""
        for _ in range(int(_EXPORTER_SECONDS / _POLL_SECONDS)):
            entries = session.get_target_resources(session.places[self._place]).values()
            found = {entry.cls: entry.params for entry in entries}
            serial = found.get("NetworkSerialPort")
            if serial is None or serial.get("port"):
                break
            await asyncio.sleep(_POLL_SECONDS)
        if "NetworkService" not in found:
            raise Refused(f"the place {self._place} has no NetworkService, or its exporter is down")
        return {"service": found["NetworkService"], "serial": serial}

    def _client(self, *words: str) -> list[str]:
        program = [sys.executable, "-P", "-m", "labgrid.remote.client"]
        return [*program, "-x", self._coordinator, "-p", self._place, *words]

    def _power(self, action: str) -> subprocess.CompletedProcess[str]:
        how: Any = {"stdin": subprocess.DEVNULL, "capture_output": True, "text": True}
        return subprocess.run(self._client("power", action), timeout=_CALL_SECONDS, **how)


async def _hold(holder: Holder, session: Any) -> None:
    loop, over = asyncio.get_running_loop(), asyncio.Event()
    loop.add_reader(0, over.set)
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        loop.add_signal_handler(number, over.set)

    async def take() -> None:
        try:
            await holder.take(session)
        except Refused as error:
            holder.tell(refused=str(error), by_the_settings=True)
        except Exception as error:
            holder.tell(refused=error.details() if isinstance(error, AioRpcError) else str(error))

    taking = loop.create_task(take())
    await over.wait()
    loop.remove_reader(0)
    taking.cancel()
    await asyncio.wait_for(holder.give_back(session), _CALL_SECONDS)


def main(request: dict[str, Any]) -> None:
    holder = Holder(request["coordinator"], request["wanted"], os.dup(1))
    os.dup2(2, 1)  # labgrid prints there.
    try:
        session = start_session(request["coordinator"])
    except Exception as error:
        holder.tell(refused=f"its coordinator {request['coordinator']} does not answer: {error}")
        return
    try:
        session.loop.run_until_complete(_hold(holder, session))
    finally:
        session.loop.run_until_complete(session.stop())
        session.loop.run_until_complete(session.close())


if __name__ == "__main__":
    main(json.loads(sys.argv[1]))
