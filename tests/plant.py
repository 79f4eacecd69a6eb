#!/usr/bin/env python3
"""Shows that the checker of the promises can fail: plants one fault at a time in a copy of the engine.

With --check, it only makes sure that each fault still fits the source. Other arguments choose faults by name.
"""

import os
import re
import shutil
import signal
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).resolve().parent.parent


class Fault(NamedTuple):
    name: str
    promise: int
    file: str
    sound: str
    faulty: str


FAULTS = [
    Fault(
        "a message is settled as its handler starts",
        1,
        "worker/mapping.rs",
        "self.dispatcher.offered(now, deliveries);",
        "deliveries.iter().for_each(|it| self.source.settle(now, it.token, Settlement::Ack));"
        "self.dispatcher.offered(now, deliveries);",
    ),
    Fault(
        "a checkpoint passes a failure",
        1,
        "sources/sharded/tracker.rs",
        "Checkpoint { through, behind, as_of_ms,",
        "Checkpoint { through, behind: BTreeMap::new(), as_of_ms,",
    ),
    Fault(
        "a failed entry counts as sent",
        1,
        "aws/sqs/batch.rs",
        "*place = Some(result);",
        "*place = Some(result.or(Ok(())));",
    ),
    Fault(
        "a batch's failure dead-letters all its records",
        1,
        "dispatch/policy.rs",
        "case.together && (is_final",
        "case.together && !is_final && (is_final",
    ),
    Fault(
        "a checkpoint passes an open window",
        1,
        "sources/sharded/tracker.rs",
        "pub fn fold(&mut self, token: Token) {",
        "pub fn fold(&mut self, token: Token) { self.pass(token);",
    ),
    Fault(
        "a child shard starts early",
        2,
        "sources/sharded/leases/lineage.rs",
        "parents.iter().all(|parent| self.is_over(parent))",
        "true",
    ),
    Fault(
        "a FIFO group's deletes share a batch",
        2,
        "sources/sqs/open.rs",
        "batch_group_deletes: own.batch_group_deletes",
        "batch_group_deletes: true",
    ),
    Fault(
        "a worker runs on after its lease",
        2,
        "sources/sharded/source/mod.rs",
        "self.mark_lapsed_leases_lost(now);",
        "",
    ),
    Fault(
        "a key does not wait for its dead letter",
        2,
        "dispatch/dispatcher/mod.rs",
        "self.dead_lettering.insert(job.token, Unfinished::new(job, InFlightState::DeadLettering));",
        "self.free_key(job);",
    ),
    Fault(
        "visibility is never extended",
        3,
        "sources/sqs/in_flight/visibility.rs",
        "due.extend(self.extension(now, held).map(|_| token));",
        "",
    ),
    Fault(
        "a rebalance stops running calls",
        3,
        "sources/sharded/source/leases.rs",
        "SourceEvent::Revoked(self.tokens_of(epoch))",
        "SourceEvent::Lost(self.tokens_of(epoch))",
    ),
    Fault(
        "calls to AWS have no deadline",
        4,
        "aws/error.rs",
        "tokio::time::timeout(deadline, call)",
        "tokio::time::timeout(deadline * 100, call)",
    ),
    Fault(
        "a dead worker's shards are never taken",
        4,
        "sources/sharded/leases/lineage.rs",
        ".filter(|owner| !self.fleet.is_expired(owner))",
        "",
    ),
    Fault(
        "a dead pool is never replaced",
        4,
        "aws/pool.rs",
        "self.is_retired.store(true, Relaxed);",
        "self.is_retired.store(false, Relaxed);",
    ),
    Fault(
        "failed calls are retried at once",
        5,
        "aws/retry.rs",
        "self.paused_until = Some(now + delay);",
        "self.paused_until = Some(now);",
    ),
    Fault(
        "the memory budget grants everything",
        5,
        "source/budget.rs",
        "let floor = bytes / 2 / mappings.max(1);",
        "let bytes = bytes * 100; let floor = bytes / 2 / mappings.max(1);",
    ),
    Fault(
        "an open breaker tries no new records",
        6,
        "dispatch/dispatcher/demand.rs",
        "held_back >= MAX_HELD_BACK {",
        "held_back >= MAX_HELD_BACK || self.breaker.is_open() {",
    ),
    Fault(
        "a record in backoff keeps its slot",
        6,
        "dispatch/dispatcher/demand.rs",
        "calls.saturating_sub(self.calls.len()) * batch;",
        "calls.saturating_sub(self.calls.len() + held_back) * batch;",
    ),
    Fault(
        "an outage spends attempts",
        6,
        "dispatch/breaker.rs",
        "Duration::from_secs(70 * 60)",
        "Duration::ZERO",
    ),
]


def planted(fault: Fault) -> str:
    source = (ROOT / "src" / fault.file).read_text()
    if source.count(fault.sound) != 1:
        sys.exit(f"{fault.name}: src/{fault.file} must have `{fault.sound}` once")
    return source.replace(fault.sound, fault.faulty)


def first_breach(promise: int, copy: Path) -> str | None:
    """Runs the seeds until one breaks this promise."""
    command = "cargo test --quiet --workspace --all-features --test promises"
    # The rarest fault needs more seeds than a plain test run has.
    environment = {
        "SEEDS": "0..1000",
        **os.environ,
        "CARGO_TARGET_DIR": str(ROOT / "target"),
    }
    build = subprocess.run(
        [*command.split(), "--no-run"],
        cwd=copy,
        env=environment,
        capture_output=True,
        text=True,
        check=False,
    )
    if build.returncode != 0:
        sys.exit(build.stderr)
    with subprocess.Popen(
        [*command.split(), "--", "--nocapture", "promises_hold"],
        cwd=copy,
        env=environment,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        text=True,
        start_new_session=True,
    ) as run:
        for line in run.stdout or ():
            if found := re.match(rf"(SEEDS=\d+).*(promise {promise},[^;\n]*)", line):
                os.killpg(run.pid, signal.SIGTERM)
                return " broke ".join(found.groups())
    return None


def is_caught(fault: Fault, copy: Path) -> bool:
    file = copy / "src" / fault.file
    file.write_text(planted(fault))
    breach = first_breach(fault.promise, copy)
    shutil.copy(ROOT / "src" / fault.file, file)
    print(f"{fault.name}\n    {breach or 'NOT CAUGHT'}", flush=True)
    return breach is not None


def main() -> None:
    for fault in FAULTS:
        planted(fault)
    if sys.argv[1:] == ["--check"]:
        return
    chosen = [
        fault for fault in FAULTS if all(word in fault.name for word in sys.argv[1:])
    ]
    copy = ROOT / "target" / "planted"
    shutil.rmtree(copy, ignore_errors=True)
    shutil.copytree(ROOT, copy, ignore=shutil.ignore_patterns("target", ".git"))
    # The copy shares the built dependencies. Under the same version, its faults would be taken for the real build.
    for manifest in (copy / "Cargo.toml", copy / "crates/pollwright-sql/Cargo.toml"):
        own_version = r'^((?:pollwright = .*)?version = )"[^"]*"'
        planted_version = r'\1"0.0.0-planted"'
        text = re.sub(
            own_version, planted_version, manifest.read_text(), flags=re.MULTILINE
        )
        manifest.write_text(text)
    caught = [is_caught(fault, copy) for fault in chosen]
    print(f"{sum(caught)} of {len(caught)} were caught")
    sys.exit(0 if caught and all(caught) else 1)


if __name__ == "__main__":
    main()
