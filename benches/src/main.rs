//! Measures this library beside other locks. `docs/performance.md` describes the method.

mod driver;
mod measure;
mod plan;
mod protocol;
mod report;

use std::collections::HashMap;
use std::num::{NonZeroU64, NonZeroUsize};
use std::time::{Duration, Instant};
use std::{env, fs, thread};

use anyhow::{Result, ensure};
use clap::Parser;
use clap::builder::PossibleValuesParser;

use measure::probes::{self, Probe};
use measure::{Bench, Language, Servers, postgres_probes};
use plan::{LIBRARIES, Row, Store, Topology};
use report::Section;

const ROOT: &str = env!("CARGO_MANIFEST_DIR");
const PROBES_GROUP: &str = "probes";

/// Measures this library beside other locks, and prints the results as Markdown.
#[derive(Parser)]
struct Options {
    /// Where the locks are kept
    #[arg(long, default_value = "redis")]
    store: Store,
    /// Rows or groups of rows, with commas between them [default: all]
    #[arg(long, value_delimiter = ',', value_parser = row_names())]
    rows: Vec<String>,
    /// Libraries, with commas between them [default: all]
    #[arg(long, value_delimiter = ',', value_parser = LIBRARIES)]
    contenders: Vec<String>,
    /// How many rounds each contender gets [default: 3 to 15, by row, and 3 for a peer far behind]
    #[arg(long)]
    rounds: Option<NonZeroUsize>,
    /// The measured time of one round. On Redis with no contention, it is cut into three turns
    #[arg(long, default_value = "600")]
    round_ms: NonZeroU64,
    /// The longest that a new JVM works, before it is measured, for its JIT compiler to settle
    #[arg(long, default_value = "30")]
    warm_up_seconds: u64,
    /// How long each endurance probe on PostgreSQL lasts
    #[arg(long, default_value = "300")]
    endurance_seconds: NonZeroU64,
    /// Replace the store's table in the docs, and the chart, with this run's
    #[arg(long)]
    write_docs: bool,
    #[arg(long, hide = true)]
    driver: bool,
}

fn row_names() -> PossibleValuesParser {
    let stores = [Store::Redis, Store::Postgres];
    let rows: Vec<_> = stores.into_iter().flat_map(Store::rows).collect();
    let mut names: Vec<_> = rows.iter().map(|row| row.group.to_owned()).collect();
    names.sort();
    names.dedup();
    names.push(PROBES_GROUP.to_owned());
    names.extend(rows.into_iter().map(|row| row.name));
    let probes = stores.into_iter().flat_map(|store| probes_of(store).0);
    names.extend(probes.map(|probe| probe.0.to_owned()));
    names.into()
}

/// The name, title and function of each probe, and what they run on.
fn probes_of(store: Store) -> (&'static [(&'static str, &'static str, Probe)], Topology) {
    match store {
        Store::Redis => (&probes::PROBES, Topology::Single),
        Store::Postgres => (&postgres_probes::PROBES, Topology::Postgres),
    }
}

/// An empty selection is everything.
fn selects(selection: &[String], names: &[&str]) -> bool {
    selection.is_empty() || selection.iter().any(|name| names.contains(&name.as_str()))
}

fn main() -> Result<()> {
    let options = Options::parse();
    if options.driver {
        return driver::obey_commands();
    }
    let rows = selected_rows(&options);
    for language in [Language::Go, Language::Java] {
        let mut contenders = rows.iter().flat_map(|row| &row.contenders);
        if contenders.any(|contender| Language::of(contender.library) == language) {
            language.build()?;
        }
    }

    let setting = describe_setting(&options)?;
    let sections = measure_all(&options, &rows)?;
    ensure!(
        !sections.is_empty(),
        "nothing is selected: is `--store` right?"
    );
    println!("### Targets\n\n{}", report::targets(&setting, &sections));
    ensure!(
        !sections.iter().any(Section::ours_overlapped),
        "this library let two holders in: see the column `Overlaps`"
    );
    if options.write_docs {
        report::write_docs(options.store, &setting, &sections)?;
    }
    Ok(())
}

fn selected_rows(options: &Options) -> Vec<Row> {
    let mut rows = options.store.rows();
    rows.retain_mut(|row| {
        row.contenders
            .retain(|contender| selects(&options.contenders, &[contender.library]));
        !row.contenders.is_empty() && selects(&options.rows, &[&row.name, row.group])
    });
    rows
}

fn measure_all(options: &Options, rows: &[Row]) -> Result<Vec<Section>> {
    let mut bench = Bench::new(
        options.rounds.map(NonZeroUsize::get),
        Duration::from_millis(options.round_ms.get()),
        Duration::from_secs(options.warm_up_seconds),
        Duration::from_secs(options.endurance_seconds.get()),
    );
    // All start now, so that the quorum has come of age by its turn.
    let mut deployments = HashMap::new();
    for topology in rows.iter().map(|row| row.topology) {
        let entry = deployments.entry(topology);
        entry.or_insert_with(|| Servers::start(topology));
    }

    let start = Instant::now();
    let announce = |name: &str| eprintln!("[{:3} s] {name}", start.elapsed().as_secs());
    let mut sections = Vec::new();
    for row in rows {
        announce(&row.name);
        let servers = deployments.get_mut(&row.topology).expect("started above");
        let section = Section::of_row(row, bench.run(row, servers)?);
        print!("{}", section.figures());
        sections.push(section);
    }
    drop(deployments);
    let (probes, topology) = probes_of(options.store);
    for &(name, title, probe) in probes {
        if selects(&options.rows, &[name, PROBES_GROUP]) && selects(&options.contenders, &["ours"])
        {
            announce(name);
            let findings = probe(&bench, &Servers::start(topology))?;
            sections.push(Section::of_probe(name, title, findings));
        }
    }
    announce("done");
    Ok(sections)
}

fn describe_setting(options: &Options) -> Result<String> {
    let arguments: Vec<_> = env::args().skip(1).collect();
    let cpus = fs::read_to_string("/proc/cpuinfo")?;
    Ok(format!(
        "Measured on {} cores of {}, shared by the clients, the servers and the proxy. {} \
         Medians of rounds of {} ms, from `{}`.",
        thread::available_parallelism()?,
        measure::field(&cpus, "model name").unwrap_or(env::consts::ARCH),
        measure::describe_servers(options.store)?,
        options.round_ms,
        format!("lock-bench {}", arguments.join(" ")).trim_end(),
    ))
}
