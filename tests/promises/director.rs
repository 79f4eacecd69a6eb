//! Plays a scenario: traffic and trouble, then calm until the source drains, and last a shutdown.

use std::sync::Arc;
use std::time::{Duration, UNIX_EPOCH};

use fastrand::Rng;
use pollwright::sim::Sim;
use tokio::time::sleep;

use crate::handlers::Work;
use crate::history::{Clock, Entry, Fact, History};
use crate::link::Link;
use crate::load::Load;
use crate::machine::Machine;
use crate::network::Network;
use crate::scenario::{Climate, Kind, Outcome, Scenario, millis, one_of, secs};
use crate::source::Source;

/// A run is given up if it takes this long to drain, or goes this long past a backoff with no handler call.
const LONGEST_DRAIN: Duration = secs(6 * 60 * 60);
const LONGEST_LULL: Duration = secs(10 * 60);
/// Bad work stays bad for this long after the faults stop, which is longer than a good record may wait.
const LINGER: Duration = secs(40);
/// While the source drains, a good record is put this often. A window has time to close between two.
const TRICKLE_GAP: Duration = secs(20);
/// Enough for the last retries, and for a duplicate that was on its way.
const LONGEST_REST: Duration = secs(150);

struct Director {
    scenario: Arc<Scenario>,
    history: History,
    source: Source,
    network: Arc<Network>,
    work: Arc<Work>,
    machines: Vec<Machine>,
    started: usize,
    may_reshard: bool,
    rng: Rng,
}

pub async fn play(scenario: Arc<Scenario>) -> Vec<Entry> {
    let sim = Sim::with_seed(scenario.seed);
    wait_for_a_whole_minute(&sim).await;
    let (history, mut rng) = (History::begin(), Rng::with_seed(!scenario.seed));
    let source = Source::new(&sim, Arc::clone(&scenario), history.clone());
    let network =
        Network::new(sim, Arc::clone(&scenario), history.clone(), source.dead_letters.clone(), &mut rng);
    let work = Arc::new(Work::new(Arc::clone(&scenario), history.clone()));
    // A parent shard that ends in bad records has no success to close its breaker, and takes over an hour.
    let is_costly = scenario.load == Load::BadRecords && !scenario.seed.is_multiple_of(50);
    let may_reshard = scenario.kind == Kind::Stream && !is_costly;
    let mut director = Director {
        scenario,
        history,
        source,
        network: Arc::new(network),
        work,
        machines: Vec::new(),
        started: 0,
        may_reshard,
        rng,
    };
    if director.scenario.load == Load::Outage {
        director.redeploy_through_an_outage().await;
    } else {
        director.make_trouble().await;
    }
    director.calm_down().await;
    if director.drain().await {
        director.rest().await;
        director.shut_down().await;
    }
    director.history.take()
}

/// Windows are cut by the time of day, so a run replays only if it always begins at a window's start.
async fn wait_for_a_whole_minute(sim: &Sim) {
    let time = sim.sdk_config().time_source().unwrap().now();
    let past_the_minute = time.duration_since(UNIX_EPOCH).unwrap().as_millis() % 60_000;
    sleep(millis(60_000 - past_the_minute as u64)).await;
}

impl Director {
    async fn make_trouble(&mut self) {
        self.source.put(self.scenario.backlog);
        (0..self.rng.usize(1..=self.scenario.most_workers)).for_each(|_| self.add_worker());
        let steps = self.rng.usize(10..35);
        for _ in 0..steps {
            self.source.put(
                self.rng.usize(..=2 * (self.scenario.first_latecomer - self.scenario.backlog) / steps + 1),
            );
            let longest = one_of(&mut self.rng, &[20, 300, 2000, 2000, 8000]);
            let time = millis(self.rng.u64(1..longest));
            self.pass(time).await;
            self.act();
        }
        self.source.put(usize::MAX);
    }

    async fn redeploy_through_an_outage(&mut self) {
        (0..self.scenario.most_workers).for_each(|_| self.add_worker());
        if self.rng.bool() {
            self.source.put(self.scenario.backlog);
            self.pass(secs(20)).await;
        }
        // An hour of a stream costs as much as fifty other seeds.
        let is_long = self.scenario.kind != Kind::Stream && self.rng.u8(..8) == 0;
        let gap = secs(if is_long { 300 } else { one_of(&mut self.rng, &[10, 20, 45]) });
        let deploys = if is_long { 12 } else { self.rng.u32(2..12) };
        self.work.outage(
            gap * deploys,
            one_of(&mut self.rng, &[Outcome::Retry, Outcome::Retry, Outcome::Unavailable]),
        );
        self.source.put(usize::MAX);
        for _ in 0..deploys {
            self.pass(gap).await;
            if let Some(machine) = self.machines.iter_mut().find(|it| it.is_awake() && !it.is_leaving) {
                machine.signal();
            }
            self.add_worker();
        }
    }

    fn act(&mut self) {
        let (showers, storms) =
            (self.scenario.climate >= Climate::Showers, self.scenario.climate == Climate::Storms);
        let awake: Vec<usize> =
            (0..self.machines.len()).filter(|&place| self.machines[place].is_awake()).collect();
        let (rng, weather) = (&mut self.rng, &self.network.weather);
        match (rng.u8(..32), rng.choice(awake)) {
            (0..=3, _) => self.add_worker(),
            (4..=6, Some(place)) => {
                self.machines[place].signal();
                self.add_worker();
            }
            (7, Some(place)) => self.machines[place].signal(),
            (8, Some(place)) => self.machines[place].toggle_pause(),
            (9..=12, _) if self.may_reshard => self.source.reshard(rng),
            (13, _) if self.scenario.load != Load::Crashes => {
                self.work.outage(secs(rng.u64(1..20)), one_of(rng, &[Outcome::Unavailable, Outcome::Retry]))
            }
            (14..=16, _) if storms => weather.lock().outage(),
            (17 | 18, Some(place)) if storms => self.machines.remove(place).kill(),
            (19 | 20, Some(place)) if storms => self.machines[place].freeze(millis(rng.u64(100..45_000))),
            (21, Some(place)) if storms => weather.lock().cut_off(self.machines[place].worker),
            (22, _) if storms => self.source.duplicate(),
            (23, Some(place)) if storms => self.machines[place].silence(),
            (9.., _) if showers => weather.lock().shower(),
            _ => {}
        }
    }

    fn staying(&self) -> usize {
        self.machines.iter().filter(|machine| !machine.is_leaving).count()
    }

    fn add_worker(&mut self) {
        if self.staying() < self.scenario.most_workers && self.started < self.scenario.workers.len() {
            let link = Link::new(Arc::clone(&self.network), self.started);
            self.machines.push(Machine::start(
                &self.scenario,
                &self.source,
                link,
                Arc::clone(&self.work),
                self.history.clone(),
            ));
            self.started += 1;
        }
    }

    /// Lets time pass, looking at each worker's health every second. Like ECS, it keeps one worker up.
    async fn pass(&mut self, time: Duration) {
        let until = Clock::now() + time;
        while Clock::now() < until {
            self.machines.retain(|machine| !machine.is_gone());
            if self.staying() == 0 {
                self.add_worker();
            }
            for machine in &mut self.machines {
                if machine.frozen_until.is_some_and(|time| time <= Clock::now()) {
                    machine.thaw();
                }
            }
            sleep((until - Clock::now()).min(secs(1))).await;
            self.machines.iter().for_each(Machine::note_health);
        }
    }

    async fn calm_down(&mut self) {
        let thaws = self.machines.iter().filter_map(|machine| machine.frozen_until);
        let clears_at = thaws.fold(self.network.weather.lock().clears_at(), Duration::max);
        self.pass(clears_at.saturating_sub(Clock::now()) + secs(2)).await;
        self.network.weather.lock().clear();
        self.machines.iter_mut().filter(|it| it.is_paused && !it.is_gone()).for_each(Machine::toggle_pause);
        if matches!(self.scenario.load, Load::BadRecords | Load::TenantDown | Load::Postponements) {
            self.source.put_latecomer();
            self.pass(LINGER).await;
        }
        self.work.mend();
        self.history.note(Fact::Calm);
    }

    async fn drain(&mut self) -> bool {
        let give_up_at = Clock::now() + LONGEST_DRAIN;
        let longest_backoff = self.scenario.workers.iter().map(|plan| plan.backoff.end).max().unwrap();
        // With no success to go by, bad records look like an outage for over an hour. Only a queue is cheap
        // enough to watch for so long.
        let is_cheap = self.scenario.kind != Kind::Stream && self.scenario.neighbours == 0;
        let has_trickle = self.rng.u8(..30) > 0 || !is_cheap;
        let mut next_put = Clock::now() + TRICKLE_GAP;
        while !self.source.is_drained() {
            let last_stir =
                self.history.time_of_last(|fact| matches!(fact, Fact::CallBegan { .. } | Fact::Calm));
            if Clock::now() > give_up_at.min(last_stir + longest_backoff + LONGEST_LULL) {
                return false;
            }
            if has_trickle && Clock::now() >= next_put {
                self.source.put_latecomer();
                next_put = Clock::now() + TRICKLE_GAP;
            }
            self.pass(secs(1)).await;
        }
        self.network.note_dead_letters(None);
        self.history.note(Fact::Drained);
        true
    }

    async fn rest(&mut self) {
        let give_up_at = Clock::now() + LONGEST_REST;
        // A queue is cheap to watch, and its polls take a while to thin out.
        self.pass(secs(if self.scenario.kind == Kind::Stream { 1 } else { 30 })).await;
        while Clock::now() < give_up_at && !self.machines.iter().all(Machine::is_at_rest) {
            self.pass(secs(1)).await;
        }
        self.history.note(Fact::Rested);
    }

    async fn shut_down(&mut self) {
        self.machines.iter_mut().filter(|machine| machine.is_awake()).for_each(Machine::signal);
        let give_up_at = Clock::now() + secs(100);
        while Clock::now() < give_up_at && self.machines.iter().any(Machine::is_awake) {
            sleep(secs(1)).await;
        }
    }
}
