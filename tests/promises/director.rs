//! Plays a scenario: traffic and trouble, then calm until the source drains, and last a shutdown.

use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;
use pollwright::sim::Sim;
use tokio::time::sleep;

use crate::handlers::Work;
use crate::history::{Clock, Entry, Fact, History};
use crate::machine::Machine;
use crate::network::{Network, Wire};
use crate::scenario::{Climate, Kind, Outcome, Scenario, millis, one_of, secs};
use crate::source::Source;

/// A run is given up if it takes this long to drain, or goes this long with no handler call.
const LONGEST_DRAIN: Duration = secs(3 * 60 * 60);
const LONGEST_LULL: Duration = secs(5 * 60);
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
    rng: Rng,
}

pub async fn play(scenario: Arc<Scenario>) -> Vec<Entry> {
    let (history, sim, mut rng) =
        (History::begin(), Sim::with_seed(scenario.seed), Rng::with_seed(!scenario.seed));
    let source = Source::new(&sim, Arc::clone(&scenario), history.clone());
    let network =
        Network::new(sim, Arc::clone(&scenario), history.clone(), source.dead_letters.clone(), &mut rng);
    let work = Arc::new(Work::new(Arc::clone(&scenario), history.clone()));
    let mut director = Director {
        scenario,
        history,
        source,
        network: Arc::new(network),
        work,
        machines: Vec::new(),
        started: 0,
        rng,
    };
    director.make_trouble().await;
    director.calm_down().await;
    if director.drain().await {
        director.rest().await;
        director.shut_down().await;
    }
    director.history.take()
}

impl Director {
    async fn make_trouble(&mut self) {
        self.source.put(self.scenario.backlog);
        (0..self.rng.usize(1..=self.scenario.most_workers)).for_each(|_| self.add_worker());
        let steps = self.rng.usize(10..35);
        for _ in 0..steps {
            self.source.put(
                self.rng.usize(..=2 * (self.scenario.records.len() - self.scenario.backlog) / steps + 1),
            );
            let longest = one_of(&mut self.rng, &[20, 300, 2000, 2000, 8000]);
            let time = millis(self.rng.u64(1..longest));
            self.pass(time).await;
            self.act();
        }
        self.source.put(usize::MAX);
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
            (9..=12, _) if self.scenario.kind == Kind::Stream => self.source.reshard(rng),
            (13, _) => {
                self.work.outage(secs(rng.u64(1..20)), one_of(rng, &[Outcome::Unavailable, Outcome::Retry]))
            }
            (14..=16, _) if storms => weather.lock().outage(),
            (17 | 18, Some(place)) if storms => self.machines.remove(place).kill(),
            (19 | 20, Some(place)) if storms => self.machines[place].freeze(millis(rng.u64(100..45_000))),
            (21, Some(place)) if storms => weather.lock().cut_off(self.machines[place].worker),
            (22, _) if storms => self.source.duplicate(),
            (9.., _) if showers => weather.lock().shower(),
            _ => {}
        }
    }

    fn staying(&self) -> usize {
        self.machines.iter().filter(|machine| !machine.is_leaving).count()
    }

    fn add_worker(&mut self) {
        if self.staying() < self.scenario.most_workers && self.started < self.scenario.workers.len() {
            let mapping = self.source.mapping(&self.scenario.workers[self.started]);
            let wire = Wire { network: Arc::clone(&self.network), worker: self.started };
            self.machines.push(Machine::start(
                &self.scenario,
                mapping,
                wire,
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
        self.work.mend();
        self.machines.iter_mut().filter(|machine| machine.is_paused).for_each(Machine::toggle_pause);
        self.history.note(Fact::Calm);
    }

    async fn drain(&mut self) -> bool {
        let give_up_at = Clock::now() + LONGEST_DRAIN;
        while !self.source.is_drained() {
            let last_stir =
                self.history.time_of_last(|fact| matches!(fact, Fact::CallBegan { .. } | Fact::Calm));
            if Clock::now() > give_up_at.min(last_stir + LONGEST_LULL) {
                return false;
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
