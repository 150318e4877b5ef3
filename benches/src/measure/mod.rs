//! Runs a row: starts its servers and drivers, tunes the peers, and has the contenders take turns.

mod arrivals;
mod cpu;
mod figures;
mod jvms;
mod postgres;
pub mod postgres_probes;
pub mod probes;
mod process;
mod proxy;
mod ratio;
mod round;
mod servers;

use std::time::Duration;

use anyhow::Result;

use crate::plan::{Against, Contender, Measure, Role, Row, Variant};
pub use figures::median;
use figures::{Figures, spread};
use jvms::Jvms;
use process::Driver;
pub use process::{Language, field};
pub use ratio::Ratio;
pub use servers::{Servers, describe as describe_servers};

/// After this many rounds, a peer that is far behind gets no more.
const FEWEST_ROUNDS: usize = 3;
/// A shared machine's speed can double from one second to the next. Where that sets the pace, each
/// round is cut into this many turns, so that every contender gets its share of both speeds.
const SLICES: u8 = 3;
/// A peer is far behind if its best round is under this share of another peer's median.
const FAR_BEHIND: f64 = 0.8;

pub struct Bench {
    /// Overrides each row's own number.
    rounds: Option<usize>,
    round_length: Duration,
    endurance: Duration,
    jvms: Jvms,
}

/// The rounds of one contender with one setting.
pub struct Series {
    pub name: String,
    pub label: String,
    pub role: Role,
    pub rounds: Vec<Figures>,
}

impl Series {
    pub fn median(&self, measure: Measure) -> f64 {
        median(self.figures(measure))
    }

    pub fn spread(&self, measure: Measure) -> f64 {
        spread(self.figures(measure))
    }

    pub fn ratio_to(&self, other: &Self, measure: Measure) -> Ratio {
        Ratio::of_turns(self.figures(measure), other.figures(measure))
    }

    pub fn figures(&self, measure: Measure) -> impl Iterator<Item = f64> {
        self.rounds.iter().map(move |round| round.get(measure))
    }

    /// The one whose median is best by this measure.
    pub fn best<'a>(all: impl Iterator<Item = &'a Self>, measure: Measure) -> Option<&'a Self> {
        let merit = |series: &Self| measure.merit(series.median(measure));
        all.max_by(|a, b| merit(a).total_cmp(&merit(b)))
    }
}

/// A contender with one setting, ready to run.
struct Entrant<'a> {
    contender: &'a Contender,
    variant: Variant,
    /// Empty for Java, which runs in the shared processes.
    drivers: Vec<Driver>,
    series: Series,
}

impl Bench {
    pub fn new(
        rounds: Option<usize>,
        round_length: Duration,
        warm_up: Duration,
        endurance: Duration,
    ) -> Self {
        Self {
            rounds,
            round_length,
            endurance,
            jvms: Jvms::new(warm_up),
        }
    }

    pub fn run(&mut self, row: &Row, servers: &mut Servers) -> Result<Vec<Series>> {
        servers.reset(row.delayed)?;
        let mut entrants = Vec::new();
        for contender in &row.contenders {
            if Language::of(contender.library) == Language::Java {
                self.jvms.open(contender, servers)?;
            }
            entrants.extend(self.try_out(row, contender, servers)?);
        }
        let slices = if row.is_bound_by_processor() {
            SLICES
        } else {
            1
        };
        let length = self.round_length / u32::from(slices);
        for done in 0..self.rounds.unwrap_or(row.rounds) * usize::from(slices) {
            let everyone = self.rounds.is_some() || done < FEWEST_ROUNDS * usize::from(slices);
            let takes_turn = |entrant: &Entrant<'_>| everyone || entrant.can_matter(row, &entrants);
            let turns: Vec<_> = entrants.iter().map(takes_turn).collect();
            for (entrant, takes_turn) in entrants.iter_mut().zip(turns) {
                if takes_turn {
                    let figures = self.round(entrant, servers, length)?;
                    entrant.series.rounds.push(figures);
                }
            }
        }
        self.jvms.close()?;
        Ok(entrants.into_iter().map(|entrant| entrant.series).collect())
    }

    /// Keeps the fastest setting and, if the row judges waits, the one with the least wait.
    fn try_out<'a>(
        &mut self,
        row: &Row,
        contender: &'a Contender,
        servers: &Servers,
    ) -> Result<Vec<Entrant<'a>>> {
        let mut tried = Vec::new();
        for &variant in &contender.variants {
            let mut entrant = Entrant::start(contender, variant, servers)?;
            if servers.database.is_some() {
                // Opening its connections must not count against a large pool.
                self.round(&mut entrant, servers, self.round_length)?;
            }
            let figures = self.round(&mut entrant, servers, self.round_length / 2)?;
            tried.push((entrant, figures));
        }
        let mut best = |measure: Measure, count| -> Vec<_> {
            let merit = |figures: &Figures| measure.merit(figures.get(measure));
            tried.sort_by(|a, b| merit(&b.1).total_cmp(&merit(&a.1)));
            tried.iter().take(count).map(|t| t.0.variant).collect()
        };
        let kept = if contender.work.traffic.is_some() {
            // The arrivals set the rate, and a short trial cannot tell two close waits apart.
            best(Measure::WaitP99, 2)
        } else if row.targets.iter().any(|t| t.measure == Measure::WaitP99) {
            [best(Measure::Rate, 1), best(Measure::WaitP99, 1)].concat()
        } else {
            best(Measure::Rate, 1)
        };
        let entrants = tried.into_iter().map(|(entrant, _)| entrant);
        Ok(entrants
            .filter(|entrant| kept.contains(&entrant.variant))
            .collect())
    }

    fn round(
        &mut self,
        entrant: &mut Entrant<'_>,
        servers: &Servers,
        length: Duration,
    ) -> Result<Figures> {
        let mut work = entrant.contender.work;
        if let Some(traffic) = &mut work.traffic {
            // Each round has other arrivals, and the same for every contender.
            traffic.seed += entrant.series.rounds.len() as u64;
        }
        let drivers = match entrant.drivers.as_mut_slice() {
            [] => self.jvms.in_use(),
            own => own,
        };
        let words = entrant.variant.words(entrant.contender.library);
        cpu::wait_until_quiet()?;
        round::run(drivers, servers, &words, &work, length)
    }
}

impl<'a> Entrant<'a> {
    fn start(contender: &'a Contender, variant: Variant, servers: &Servers) -> Result<Self> {
        let language = Language::of(contender.library);
        let mut drivers = Vec::new();
        while language != Language::Java && drivers.len() < contender.work.processes {
            let mut driver = Driver::start(language)?;
            driver.tell(&servers.open_command(contender.library, variant))?;
            drivers.push(driver);
        }
        Ok(Self {
            contender,
            variant,
            drivers,
            series: Series {
                name: contender.name.clone(),
                label: contender.label(variant),
                role: contender.role,
                rounds: Vec::new(),
            },
        })
    }

    /// Whether more rounds of it could change a figure that a target is judged by.
    fn can_matter(&self, row: &Row, all: &[Self]) -> bool {
        let is_close = |measure: Measure| {
            let series = all.iter().map(|entrant| &entrant.series);
            let leader = Series::best(series.filter(|s| s.role == Role::Peer), measure);
            let to_beat = leader.map_or(0.0, |leader| measure.merit(leader.median(measure)));
            let mut figures = self.series.figures(measure);
            figures.any(|figure| measure.merit(figure) >= to_beat * FAR_BEHIND)
        };
        let mut targets = row.targets.iter();
        match self.series.role {
            Role::Ours => true,
            Role::Peer => targets.any(|t| t.against != Against::BestPeer || is_close(t.measure)),
            Role::Reference => false,
        }
    }
}
